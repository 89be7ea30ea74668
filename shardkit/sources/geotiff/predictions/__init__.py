"""Putting tiles back together as GeoTIFFs that line up with their scenes."""

import tempfile
from pathlib import Path

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.geotiff.predictions.files import write_geotiff
from shardkit.sources.geotiff.predictions.mosaics import Merging, Mosaic
from shardkit.sources.geotiff.predictions.placing import Fit, Placer
from shardkit.sources.geotiff.predictions.results import Results, one_by_one
from shardkit.storage.paths import PathLike, local, locate

__all__ = ["write_predictions"]


def write_predictions(
    results: Results,
    output: PathLike,
    nodata: float | None = None,
    *,
    blend: bool = False,
    argmax: bool = False,
    keep_nodata: bool | float = False,
    cog: bool = False,
    tile: int | None = None,
    fit: Fit | None = None,
) -> list[Path]:
    """Write a GeoTIFF for each scene, on that scene's own grid, and return their paths.

    Tiles may come in any order. Where they overlap, a pixel comes from the tile in which it lies
    farthest from the edge. Scenes are assembled in temporary files beside the output.

    Args:
        results: Pairs of a sample and its prediction, (H, W) or (C, H, W); or of a batch and its
            predictions. They are arrays or tensors, of tiles that were not flipped or cropped.
        output: A folder, which gets `SCENE.tif`; or for a single scene, a `.tif` file.
        nodata: Declared in the files, and put where no tile lay. Otherwise those are masked.
        blend: Average overlapping scores, with weights that fall towards each tile's edge.
        argmax: Write the number of the band with the highest score, after any blending.
        keep_nodata: Leave out the pixels where the input is missing. True goes by the samples'
            `mask`, and a number, or NaN, is the value that marks them in `image`.
        cog: Write Cloud Optimized GeoTIFFs, with overviews.
        tile: The side of the tiles as they were cut. Give it if `image` was resized on loading.
        fit: For predictions of another size than their tiles. "resize" resamples them onto the
            scene's grid, "native" gives the files their pixel size, and "center" is for a model
            that trims the tile's edges.
    """
    placer, merging = Placer(tile, fit, keep_nodata), Merging(blend, argmax, nodata)
    output = local(locate(output), "writing predictions")
    is_file = output.suffix.lower() in (".tif", ".tiff")
    folder = output.parent if is_file else output
    folder.mkdir(parents=True, exist_ok=True)
    mosaics: dict[str, Mosaic] = {}
    with tempfile.TemporaryDirectory(prefix=".shardkit-", dir=folder) as scratch:
        for placed in map(placer.place, one_by_one(results)):
            name = placed.scene
            if name not in mosaics:
                if is_file and mosaics:
                    raise UsageError(f"the tiles are of several scenes; make {output} a folder")
                if name.startswith("/") or ".." in name.split("/"):
                    raise DataError(f"the scene name {name!r} would lead out of {output}")
                mosaics[name] = merging.mosaic(Path(scratch, str(len(mosaics))), placed)
            mosaics[name].add(placed)
        placer.confirm_tile_size()
        paths = [output if is_file else output / f"{name}.tif" for name in mosaics]
        for mosaic, path in zip(mosaics.values(), paths, strict=True):
            write_geotiff(mosaic, path, cog)
    return paths
