"""Vector files, and what rasterio burns from them."""

import json

import numpy as np
import pyogrio.raw
import rasterio
import rasterio.features
import rasterio.warp
import shapely

from tests.support.scenes import GRID, reassembled

UTM = "EPSG:32633"


def placed(shape, transform=GRID):
    """A shape that is given in columns and rows, on the ground."""
    return shapely.transform(shape, lambda points: np.stack(transform @ points.T, axis=1))


def pixel_box(left, top, right, bottom, transform=GRID):
    return placed(shapely.box(left, top, right, bottom), transform)


def blobs(count, height, width, seed=0, transform=GRID):
    """Overlapping polygons of many sizes, some with holes and some beyond the edges."""
    rng = np.random.default_rng(seed)
    centres = shapely.points(rng.uniform(-2, (width + 2, height + 2), (count, 2)))
    radii = rng.uniform(0.3, min(height, width) / 5, count)
    discs = shapely.buffer(centres, radii, quad_segs=2)
    discs[::3] = shapely.difference(discs, shapely.buffer(centres, radii / 2, quad_segs=1))[::3]
    return list(placed(discs, transform))


def projected(shapes, source, target):
    found = rasterio.warp.transform_geom(source, target, shapes)
    return [shapely.geometry.shape(each) for each in found]


def write_geojson(path, shapes, crs=UTM, **properties):
    features = [
        {
            "type": "Feature",
            "properties": {name: values[number] for name, values in properties.items()},
            "geometry": shape and shape.__geo_interface__,
        }
        for number, shape in enumerate(shapes)
    ]
    stated = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", **stated, "features": features}))
    return path


def write_vectors(path, shapes, crs=UTM, layer=None, **properties):
    """A file in the format that its suffix names."""
    values = [np.array(each) for each in properties.values()]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(shapes),
        [each.astype(object) if each.dtype.kind == "U" else each for each in values],
        list(properties),
        layer=layer,
        crs=crs,
        geometry_type="Unknown",
    )
    return path


def rasterized(scene, shapes, values, **options):
    with rasterio.open(scene) as file:
        pairs = zip(shapes, values, strict=True)
        return rasterio.features.rasterize(pairs, file.shape, transform=file.transform, **options)


def label_of(scene, tiles):
    """The tiles' labels as one array, which they must cover."""
    with rasterio.open(scene) as file:
        label, covered = reassembled(tiles, file, "label")
    assert covered.all()
    return label
