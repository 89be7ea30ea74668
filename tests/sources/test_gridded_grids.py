"""Projected, curvilinear and unstructured grids keep their values, coordinates and areas."""

import itertools

import numpy as np
import PIL.Image
import pytest
import xarray as xr
import zarr

import shardkit
from shardkit import DataError, UsageError
from shardkit.series import area_weights, write_forecasts
from shardkit.sources import Gridded
from tests.support.gribs import by_cfgrib, write_messages
from tests.support.weather import frames, hours, saved, seconds, times_of, weather

pyproj = pytest.importorskip("pyproj")

LAMBERT = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": [30.0, 60.0],
    "longitude_of_central_meridian": 8.0,
    "latitude_of_projection_origin": 50.0,
    "earth_radius": 6371229.0,
}
Y, X = np.arange(5) * 2e5, np.arange(-3, 4) * 2e5
HEALPIX = {"gridType": "healpix", "Nside": 4, "longitudeOfFirstGridPointInDegrees": 45}


def noise(*shape):
    return np.random.default_rng(0).random(shape, "f4")


def lambert():
    longitude, latitude = pyproj.Proj(pyproj.CRS.from_cf(LAMBERT))(*np.meshgrid(X, Y), inverse=True)
    return xr.Dataset(
        {
            "tas": (("time", "y", "x"), noise(4, 5, 7), {"grid_mapping": "crs"}),
            "orog": (("y", "x"), noise(5, 7)),
            "crs": ((), 0, LAMBERT),
        },
        {
            "time": hours(4),
            "y": ("y", Y / 1000, {"units": "km"}),
            "x": ("x", X / 1000, {"units": "km"}),
            "lat": (("y", "x"), latitude),
            "lon": (("y", "x"), longitude),
        },
    )


def converted(source, tmp_path):
    shardkit.convert(source, tmp_path / "out", workers=1)
    return shardkit.open(tmp_path / "out")


@pytest.mark.parametrize("dropped", [[], ["lat", "lon"]])
def test_a_projected_grid(tmp_path, dropped):
    data = lambert()
    stored = data.drop_vars(dropped).transpose("x", "time", "y")
    source = Gridded(saved(stored, tmp_path / "a.nc"))
    found = converted(source, tmp_path)
    assert found.schema["data"].dims == ("channel", "y", "x")
    assert np.array_equal(frames(found)[:, 0], data.tas)
    assert np.array_equal(found.static["orog"], data.orog)
    assert np.allclose(found.static["latitude"], data.lat)
    assert np.allclose(found.static["longitude"], data.lon)
    grid = found.attrs["grid"]
    assert (grid["kind"], grid["mapping"], grid["x"]) == ("projected", LAMBERT, list(X / 1000))
    assert len(found + source) == 8
    assert found.stats["data"]["diff_std"][0] == pytest.approx(data.tas.diff("time").std())
    assert np.array_equal(source.windows(["tas", "orog"])[1]["inputs"], [data.tas[1], data.orog])

    scale = pyproj.Proj(pyproj.CRS.from_cf(LAMBERT)).get_factors(data.lon.values, data.lat.values)
    areas = 1 / scale.areal_scale
    assert np.allclose(area_weights(found), areas / areas.mean(), rtol=2e-3)
    described = shardkit.info(tmp_path / "out", preview=tmp_path / "a.png")
    assert "Grid: projected, lambert_conformal_conic" in str(described)
    assert described.splits[""].footprint["west"] == pytest.approx(data.lon.min())


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_a_projected_grid_comes_back_to_xarray_and_to_forecasts(tmp_path, suffix):
    data = lambert().rename(y="row", x="column")
    data.row.attrs["standard_name"] = "projection_y_coordinate"
    data.column.attrs["standard_name"] = "projection_x_coordinate"
    part = converted(Gridded(saved(data, tmp_path / "a.nc")), tmp_path).crop(slice(1, 4), slice(5))
    pairs, expected = part.windows(), data.isel(row=slice(1, 4), column=slice(5))
    batch = pairs.read_columns(np.arange(3))
    write_forecasts(pairs, [(batch, batch["inputs"])], tmp_path / f"forecasts.{suffix}")
    with xr.open_dataset(tmp_path / f"forecasts.{suffix}") as forecasts:
        for found in (part.to_xarray(), forecasts.isel(prediction_timedelta=0)):
            assert found.tas.dims == expected.tas.dims
            assert np.array_equal(found.tas[:3], expected.tas[:3])
            assert np.allclose(found.column, expected.column)
            assert found.row.attrs["units"] == "km"
            assert np.allclose(found.latitude, expected.lat)
            mapping = found[found.tas.attrs["grid_mapping"]].attrs
            assert pyproj.CRS.from_cf(mapping) == pyproj.CRS.from_cf(LAMBERT)
    again = Gridded(saved(part.to_xarray(), tmp_path / "again.nc"))
    assert again.attrs["grid"] == part.attrs["grid"]


def test_a_region_of_a_projected_grid_is_the_rectangle_around_it(tmp_path):
    data = lambert()
    source = Gridded(saved(data, tmp_path / "a.nc"), region=(56, 4, 51, 12))
    inside = (data.lat <= 56) & (data.lat >= 51) & (data.lon >= 4) & (data.lon <= 12)
    part = data.isel(y=inside.any("x"), x=inside.any("y"))
    assert np.array_equal(frames(source)[:, 0], part.tas)
    assert np.array_equal(source.static["latitude"], part.lat)
    assert source.attrs["grid"]["y"] == part.y.values.tolist() != data.y.values.tolist()


def test_grids_that_differ_are_refused(tmp_path):
    data = lambert()[["tas"]]
    moved = data.assign_coords(lat=data.lat + 0.1, time=hours(4, "2021-01-01"))
    with pytest.raises(DataError, match=r"grids differ.*5x7 curvilinear"):
        Gridded([saved(data, tmp_path / "a.nc"), saved(moved, tmp_path / "b.nc")])


def test_a_rotated_pole_in_grib_and_in_netcdf(tmp_path):
    pole = {"latitudeOfSouthernPoleInDegrees": -39.25, "longitudeOfSouthernPoleInDegrees": 18}
    path = write_messages(tmp_path / "a.grib", [(pole, noise(31, 16))], "rotated_ll_sfc_grib2")
    expected, from_grib = by_cfgrib(path), Gridded(path)
    grid = from_grib.attrs["grid"]
    data = xr.Dataset(
        {"t": (("rlat", "rlon"), expected.t.values), "pole": ((), 0, grid["mapping"])},
        {"rlat": grid["y"], "rlon": grid["x"], "time": hours(1)[0]},
    )
    for source in (from_grib, Gridded(saved(data, tmp_path / "a.nc"))):
        assert np.array_equal(source[0]["data"][0], expected.t)
        assert np.allclose(source.static["latitude"], expected.latitude, atol=1e-4)
        assert np.allclose(source.static["longitude"], expected.longitude, atol=1e-4)


def test_wrf_output(tmp_path):
    grid, dims = lambert(), ("Time", "south_north", "west_east")
    staggered = ("Time", "south_north", "west_east_stag")
    variables = {"Times": ("Time", [f"2020-01-01_0{h}:00:00".encode() for h in range(4)])}
    for name, values, units in (("XLAT", grid.lat, "north"), ("XLONG", grid.lon, "east")):
        repeated, attrs = np.tile(values, (4, 1, 1)), {"units": f"degree_{units}"}
        variables[name] = dims, repeated, attrs
        variables[f"{name}_U"] = staggered, np.pad(repeated, [(0, 0), (0, 0), (0, 1)]), attrs
    variables["T2"], variables["U"] = (dims, noise(4, 5, 7)), (staggered, noise(4, 5, 8))
    variables["T"] = ("Time", "bottom_top", *dims[1:]), noise(4, 2, 5, 7)
    attrs = {"MAP_PROJ": 1, "TRUELAT1": 30, "TRUELAT2": 60, "STAND_LON": 8, "MOAD_CEN_LAT": 50}
    data = xr.Dataset(variables, attrs=attrs)
    path = saved(data, tmp_path / "wrfout_d01", format="NETCDF3_64BIT")
    source = Gridded(path)
    assert source.schema["data"].channels == ("T_0", "T_1", "T2")
    assert np.array_equal(frames(source)[:, :2], data["T"])
    assert times_of(source) == seconds(hours(4, every=1))
    assert source.attrs["grid"]["mapping"] == LAMBERT | {"earth_radius": 6370000}
    assert "Left out U: it is on another grid" in source.notes[0]
    assert np.array_equal(frames(Gridded(path, vars="U"))[:, 0], data.U)
    data.XLAT[-1] += 1
    with pytest.raises(DataError, match="moving grid"):
        Gridded(saved(data, tmp_path / "nest"), vars="T2")


def stored_order(plane, flips_x, flips_y, by_column, alternates):
    """A plane that runs from the north-west, in the order of GRIB 2's flag table 3.4."""
    plane = plane[:: -1 if flips_y else 1, :: -1 if flips_x else 1]
    lines = plane.T if by_column else plane
    return [line[::-1] if alternates and n % 2 else line for n, line in enumerate(lines)]


@pytest.mark.parametrize("mode", list(itertools.product((0, 1), repeat=4)))
def test_every_scanning_mode(tmp_path, mode):
    flips_x, flips_y, by_column, _ = mode
    names = (
        "iScansNegatively",
        "jScansPositively",
        "jPointsAreConsecutive",
        "alternativeRowScanning",
    )
    flags, plane = dict(zip(names, mode, strict=True)), np.arange(35.0).reshape(5, 7)
    corners = {
        "latitudeOfFirstGridPointInDegrees": 0 if flips_y else 8,
        "latitudeOfLastGridPointInDegrees": 8 if flips_y else 0,
        "longitudeOfFirstGridPointInDegrees": 12 if flips_x else 0,
        "longitudeOfLastGridPointInDegrees": 0 if flips_x else 12,
    }
    values = stored_order(plane, *mode)
    path = write_messages(tmp_path / "a.grib", [({"Ni": 7, "Nj": 5} | corners | flags, values)])
    assert np.array_equal(Gridded(path)[0]["data"][0], plane)
    if not by_column:  # cfgrib ignores that flag, and labels westward rows as if they ran east.
        expected = by_cfgrib(path).t.sortby("latitude", ascending=False)[:, :: -1 if flips_x else 1]
        assert np.array_equal(Gridded(path)[0]["data"][0], expected)

    grid = lambert().isel(y=np.s_[:: 1 if flips_y else -1], x=np.s_[:: -1 if flips_x else 1])
    keys = {"gridDefinitionTemplateNumber": 30, "shapeOfTheEarth": 6, "Nx": 7, "Ny": 5}
    keys |= {"LaDInDegrees": 30, "LoVInDegrees": 8, "Latin1InDegrees": 30, "Latin2InDegrees": 60}
    keys |= {"DxInMetres": 2e5, "DyInMetres": 2e5}
    keys["latitudeOfFirstGridPointInDegrees"] = float(grid.lat[0, 0])
    keys["longitudeOfFirstGridPointInDegrees"] = float(grid.lon[0, 0]) % 360
    source = Gridded(write_messages(path, [(keys | flags, values)]))
    assert np.array_equal(source[0]["data"][0], stored_order(plane, flips_x, flips_y, 0, 0))
    assert np.allclose(source.static["latitude"], grid.lat, atol=1e-5)
    assert np.allclose(source.static["longitude"], grid.lon % 360, atol=1e-5)
    assert source.attrs["grid"]["mapping"]["standard_parallel"] == [30, 60]
    if mode == (0, 1, 0, 0):  # ecCodes places a projected grid rightly in no other mode.
        assert np.allclose(source.static["latitude"], by_cfgrib(path).latitude, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"scanningMode": 8}, "scanning mode 8 is not supported"),
        ({"jScansPositively": 1}, "points of its regular_ll grid cannot be computed"),
        ({"Ni": 5}, "cannot be computed|values for"),
        ({"gridDefinitionTemplateNumber": 101}, "give that as --grid"),
    ],
)
def test_a_message_that_cannot_be_placed_gets_our_own_error(tmp_path, keys, words):
    with pytest.raises(DataError, match=rf"a\.grib.*({words})"):
        Gridded(write_messages(tmp_path / "a.grib", [(keys, noise(496))]))


def test_a_reduced_gaussian_grid(tmp_path):
    messages = [({"dataTime": 600 * n}, noise(6114) + n) for n in range(3)]
    path = write_messages(tmp_path / "a.grib", messages, "reduced_gg_pl_32_grib2")
    expected, source = by_cfgrib(path), Gridded(path)
    found = converted(source, tmp_path)
    assert found.schema["data"].dims == ("channel", "cell")
    assert np.array_equal(frames(found)[:, 0], expected.t)
    assert np.array_equal(found.static["longitude"], expected.longitude)
    assert np.array_equal(source.windows()[1]["targets"][0], expected.t[2])
    # Gaussian quadrature is exact for polynomials, and the mean of sin^4 is 1/5.
    sines = np.sin(np.radians(expected.latitude.values))
    assert np.mean(area_weights(found) * sines**4) == pytest.approx(1 / 5, rel=1e-6)
    north = Gridded(path, region=(90, 0, 30, 360))
    assert np.array_equal(frames(north)[:, 0], expected.t[:, expected.latitude.values >= 30])
    shardkit.info(tmp_path / "out", preview=tmp_path / "a.png")
    assert len(PIL.Image.open(tmp_path / "a.png").getcolors(1 << 20)) > 300


@pytest.mark.parametrize("order", ["ring", "nested"])
def test_healpix_cells_lie_where_eccodes_puts_them(tmp_path, order):
    keys = HEALPIX | {"orderingConvention": order}
    from_grib = Gridded(write_messages(tmp_path / "a.grib", [(keys, noise(192))]))
    mapping = {"grid_mapping_name": "healpix", "healpix_nside": 4, "healpix_order": order}
    data = xr.Dataset(
        {"t": (("time", "cell"), noise(2, 192))}, {"time": hours(2), "crs": ((), 0, mapping)}
    )
    source = Gridded(saved(data, tmp_path / "a.zarr"))
    assert np.array_equal(frames(source)[:, 0], data.t)
    for name in ("latitude", "longitude"):
        assert np.allclose(
            source.static[name],
            from_grib.static[name] % 360 if name == "longitude" else from_grib.static[name],
        )
    assert np.allclose([area_weights(source), area_weights(from_grib)], 1)
    with pytest.raises(DataError, match="100 cells do not fit"):
        Gridded(saved(data.isel(cell=np.s_[:100]), tmp_path / "b.nc"))


def test_icon_with_its_grid_in_another_file(tmp_path):
    corners = {
        "clat": [[0, 0, 90], [0, 0, 60], [0, 10, 5]],
        "clon": [[0, 90, 0], [90, 140, 99], [0, 0, -9]],
    }
    grid = xr.Dataset()
    for (name, degrees), standard in zip(corners.items(), ("latitude", "longitude"), strict=True):
        attrs = {"units": "radian", "standard_name": standard, "bounds": f"{name}_vertices"}
        grid[name] = "cell", np.radians(degrees).mean(1), attrs
        grid[f"{name}_vertices"] = ("cell", "nv"), np.radians(degrees)
    data = xr.Dataset({"tas": (("time", "ncells"), noise(2, 3))}, {"time": hours(2)})
    with pytest.raises(DataError, match="give that as --grid"):
        Gridded(saved(data, tmp_path / "a.nc"))
    found = converted(Gridded(tmp_path, grid=saved(grid, tmp_path / "grid.nc")), tmp_path)
    assert np.array_equal(frames(found)[:, 0], data.tas)
    assert np.allclose(found.static["latitude"], np.mean(corners["clat"], 1))
    sphere = pyproj.Geod(a=6371229, f=0)
    areas = list(map(sphere.polygon_area_perimeter, corners["clon"], corners["clat"]))
    assert np.allclose(found.static["cell_area"], np.abs(areas)[:, 0])
    assert not shardkit.verify(tmp_path / "out", against_source=True, workers=1).findings
    with pytest.raises(UsageError, match="no variable of that size"):
        Gridded(saved(weather(), tmp_path / "b.nc"), grid=tmp_path / "grid.nc")


@pytest.mark.parametrize("shape", [(35,), (5, 7)])
def test_area_weights_are_stated_or_refused(tmp_path, shape):
    dims = ("j", "i")[: len(shape)]
    scattered = {"lat": (dims, 80 * noise(*shape)), "lon": (dims, 80 * noise(2, *shape)[1])}
    data = xr.Dataset({"tos": (dims, noise(*shape))}, scattered | {"time": hours(1)[0]})
    data = data.expand_dims("time")
    with pytest.raises(UsageError, match="does not state the areas"):
        area_weights(Gridded(saved(data, tmp_path / "a.nc")))
    data["cell_area"] = dims, 1 + noise(*shape), {"units": "km2"}
    weights = area_weights(Gridded(saved(data, tmp_path / "b.nc")))
    assert np.allclose(weights, data.cell_area / data.cell_area.mean())


def test_uneven_longitudes_are_weighted_by_their_widths(tmp_path):
    data = weather().isel(latitude=[2]).assign_coords(longitude=[0, 1, 2, 4, 6, 8.0])
    weights = area_weights(Gridded(saved(data, tmp_path / "a.nc")))
    assert np.allclose(weights, np.divide([[1, 1, 1.5, 2, 2, 2]], 9.5 / 6))


@pytest.mark.parametrize("members", [1, 2])
def test_an_anemoi_dataset(tmp_path, members):
    values = noise(4, 3, members, 24)
    longitudes, latitudes = np.reshape(
        np.meshgrid(weather().longitude, weather().latitude), (2, -1)
    )
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    group.create_array("data", data=values, chunks=(1, 3, members, 24))
    group.create_array("dates", data=hours(4).astype("datetime64[s]"))
    for name, array in {"latitudes": latitudes, "longitudes": longitudes, "mean": noise(3)}.items():
        group.create_array(name, data=array)
    group.attrs.update(variables=["t_850", "2t", "t_500"], missing_dates=["2020-01-01T06:00:00"])
    source = Gridded(tmp_path / "a.zarr")
    assert source.schema["data"].channels == ("t_500", "t_850", "t2m")
    assert times_of(source)[::members] == seconds(hours(4)[[0, 2, 3]])
    expected = values[[0, 2, 3]][:, [2, 0, 1]].swapaxes(1, 2).reshape(-1, 3, 24)
    assert np.array_equal(frames(source), expected)
    regular = area_weights(Gridded(saved(weather(), tmp_path / "a.nc")))
    assert np.allclose(area_weights(source).reshape(4, 6), regular)
