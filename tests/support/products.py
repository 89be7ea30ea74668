"""Small imitations of Sentinel-2 and Landsat products, laid out as they are delivered."""

import numpy as np
import rasterio
from rasterio import Affine

from tests.support.scenes import GRID, scene

S2_BANDS = [
    "B01",
    "B02",
    "B03",
    "B04",
    "B05",
    "B06",
    "B07",
    "B08",
    "B8A",
    "B09",
    "B10",
    "B11",
    "B12",
]
LEVEL_2A = {
    10: ["B02", "B03", "B04", "B08", "AOT", "TCI"],
    20: ["B02", "B8A", "B11", "SCL"],
    60: ["B01", "B02", "SCL"],
}
LOSSLESS = {"driver": "JP2OpenJPEG", "QUALITY": 100, "REVERSIBLE": "YES"}

_MTD = """<?xml version="1.0" encoding="UTF-8" standalone="no"?>
<n1:User_Product xmlns:n1="urn:sentinel-2"><n1:General_Info>
<Product_Info><PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE></Product_Info>
<Product_Image_Characteristics>
<Special_Values>
<SPECIAL_VALUE_TEXT>NODATA</SPECIAL_VALUE_TEXT><SPECIAL_VALUE_INDEX>0</SPECIAL_VALUE_INDEX>
</Special_Values>
<Special_Values>
<SPECIAL_VALUE_TEXT>SATURATED</SPECIAL_VALUE_TEXT><SPECIAL_VALUE_INDEX>65535</SPECIAL_VALUE_INDEX>
</Special_Values>
{factors}
</Product_Image_Characteristics></n1:General_Info></n1:User_Product>
"""

_MTL = """GROUP = LANDSAT_METADATA_FILE
  GROUP = IMAGE_ATTRIBUTES
    SUN_ELEVATION = 30.00000000
  END_GROUP = IMAGE_ATTRIBUTES
{groups}END_GROUP = LANDSAT_METADATA_FILE
END
"""


def read(path, factor=1):
    """A file's bands by rasterio, with each pixel repeated `factor` times along both axes."""
    with rasterio.open(path) as file:
        return file.read(out_shape=(file.count, file.height * factor, file.width * factor))


def _numbers(rng, side, count=1):
    numbers = rng.integers(1000, 20000, (count, side, side)).astype("uint16")
    numbers[:, 0, 0] = 0
    return numbers


def safe(folder, date="20230601", baseline="05.09", level="2A", side=24, spread=1, **profile):
    """A SAFE. Each band's offset is -1000 minus `spread` times its id, so that a mix-up shows."""
    rng, start = np.random.default_rng(int(date)), f"{date}T100559"
    number = baseline.replace(".", "")
    root = folder / f"S2B_MSIL{level}_{start}_N{number}_R022_T33UUP_{date}T131937.SAFE"
    granule = root / f"GRANULE/L{level}_T33UUP_A032569_{start}"

    def write(name, values, metres):
        transform = GRID @ Affine.scale(metres / 10)
        scene(granule / f"{name}.jp2", values, transform=transform, **LOSSLESS, **profile)

    for metres, bands in LEVEL_2A.items() if level == "2A" else [(10, ["B02", "B03", "TCI"])]:
        for band in bands:
            values = _numbers(rng, side * 10 // metres, 3 if band == "TCI" else 1)
            name = f"T33UUP_{start}_{band}"
            name = f"R{metres}m/{name}_{metres}m" if level == "2A" else name
            is_bytes = band in ("SCL", "TCI")
            write(f"IMG_DATA/{name}", (values % 12).astype("uint8") if is_bytes else values, metres)
    for name in ("MSK_DETFOO_B02", "MSK_DETFOO_B03", "MSK_CLDPRB_20m"):
        write(f"QI_DATA/{name}", np.ones((side, side), "uint8"), 10)

    quantity, offset = ("BOA_", "BOA") if level == "2A" else ("", "RADIO")
    tags = [(f"{quantity}QUANTIFICATION_VALUE", "", 10000)]
    tags += [("AOT_QUANTIFICATION_VALUE", "", 1000.0)] * (level == "2A")
    if float(baseline) >= 4:
        tags += [(f"{offset}_ADD_OFFSET", f' band_id="{n}"', -1000 - spread * n) for n in range(13)]
    factors = "\n".join(f"<{tag}{extra}>{value}</{tag}>" for tag, extra, value in tags)
    (root / f"MTD_MSIL{level}.xml").write_text(_MTD.format(baseline=baseline, factors=factors))
    return root


def safe_band(root, band):
    """A band's stored numbers at 10 m, from its finest file."""
    path = min(root.glob(f"GRANULE/*/IMG_DATA/**/*_{band}*.jp2"))
    metres = int(path.stem[-3:-1]) if path.stem.endswith("m") else 10
    return read(path, metres // 10)[0]


def safe_reflectance(root, bands):
    numbers = np.stack([safe_band(root, band) for band in bands]).astype("float64")
    has_offset = root.name.split("_")[3] >= "N0400"
    offsets = np.array([(1000 + S2_BANDS.index(band)) * has_offset for band in bands])
    return np.where(numbers == 0, np.nan, (numbers - offsets[:, None, None]) / 10000)


def _group(name, quantity, bands, scale, offset):
    lines = [f"    {quantity}_MULT_BAND_{band} = {scale}\n" for band in bands]
    lines += [f"    {quantity}_ADD_BAND_{band} = {offset}\n" for band in bands]
    return f"  GROUP = {name}\n{''.join(lines)}  END_GROUP = {name}\n"


def landsat(folder, level=2, side=12):
    """A Collection 2 product. Returns the start of its files' paths."""
    rng = np.random.default_rng(level)
    start = f"LC08_{'L2SP' if level == 2 else 'L1TP'}_023032_20210622_20210629_02_T1_"
    bands = ["B1", "B2", "B10"]
    groups = _group("LEVEL1_RADIOMETRIC_RESCALING", "REFLECTANCE", range(1, 10), "2.0E-05", -0.1)
    if level == 2:
        bands = [*(f"SR_B{number}" for number in range(1, 8)), "ST_B10", "ST_QA", "SR_QA_AEROSOL"]
        name = "LEVEL2_SURFACE_{}_PARAMETERS".format
        groups = (
            _group(name("REFLECTANCE"), "REFLECTANCE", range(1, 8), 2.75e-05, -0.2)
            + _group(name("TEMPERATURE"), "TEMPERATURE", ["ST_B10"], 0.00341802, 149.0)
            + groups
        )
    grid = GRID @ Affine.scale(3)
    for band in bands:
        scene(folder / f"{start}{band}.TIF", _numbers(rng, side), transform=grid, nodata=0)
    # Clear, water, dilated cloud, cloud, shadow and cirrus.
    quality = rng.choice([21824, 21952, 21762, 22280, 23888, 54596], (side, side))
    scene(folder / f"{start}QA_PIXEL.TIF", quality.astype("uint16"), transform=grid, nodata=1)
    (folder / f"{start}MTL.txt").write_text(_MTL.format(groups=groups))
    return f"{folder}/{start}"


def landsat_values(start, bands, scale=2.75e-05, offset=-0.2):
    numbers = np.concatenate([read(f"{start}{band}.TIF") for band in bands])
    return np.where(numbers == 0, np.nan, numbers * scale + offset)
