"""The factors in a Sentinel-2 product's MTD_MSIL1C.xml or MTD_MSIL2A.xml."""

from xml.etree import ElementTree

from shardkit.sources.geotiff.products.factors import Factors

_BANDS = ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12")
"""In the order of the metadata's `band_id`."""
_FIRST_BASELINE_WITH_OFFSETS = 4.0


def read_factors(text: str) -> dict[str, Factors]:
    """The factors of each band. Raises ValueError if the text lacks one."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    elements = [(element.tag.rpartition("}")[2], element) for element in root.iter()]
    # Before 2018, the tags of Level-2A began with L2A_.
    values = {tag.removeprefix("L2A_"): element.text or "" for tag, element in elements}
    offsets = {
        element.get("band_id"): float(element.text or "")
        for tag, element in elements
        if tag in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")
    }
    quantification = values.get("BOA_QUANTIFICATION_VALUE") or values.get("QUANTIFICATION_VALUE")
    if not quantification or not float(quantification) > 0:
        raise ValueError("it has no QUANTIFICATION_VALUE")
    if not offsets and float(values.get("PROCESSING_BASELINE", 0)) >= _FIRST_BASELINE_WITH_OFFSETS:
        raise ValueError("it lists no offsets, which every baseline since 04.00 has")

    fill, steps, factors = _fill(root), float(quantification), {}
    for number, band in enumerate(_BANDS):
        if str(number) in offsets or not offsets:
            factors[band] = Factors(1 / steps, offsets.get(str(number), 0) / steps, fill)
    for band in ("AOT", "WVP"):
        if own_steps := float(values.get(f"{band}_QUANTIFICATION_VALUE") or 0):
            factors[band] = Factors(1 / own_steps, 0, fill)
    return factors


def _fill(root: ElementTree.Element) -> int:
    for special in root.iterfind(".//{*}Special_Values"):
        if special.findtext("{*}SPECIAL_VALUE_TEXT") == "NODATA":
            return int(special.findtext("{*}SPECIAL_VALUE_INDEX", ""))
    return 0
