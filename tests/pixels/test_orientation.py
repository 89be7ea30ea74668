"""Pictures, masks and boxes are turned by EXIF, and by nothing else."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import shardkit
from shardkit.formats.values import upright_size
from shardkit.loaders import Loader
from shardkit.sources import Coco, ImageFolder
from tests.support.archives import write_tar

XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description>'
    b"<tiff:Orientation>8</tiff:Orientation></rdf:Description></x:xmpmeta>"
)


def marked(height=48, width=48):
    """Black, with a white block in the top left corner that no turn maps onto itself."""
    pixels = np.zeros((height, width), np.uint8)
    pixels[:16, :32] = 255
    return pixels


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def file_of(pixels, format, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **options)
    return file.getvalue()


def png_text(key, value):
    info = PngImagePlugin.PngInfo()
    info.add_text(key, value)
    return {"pnginfo": info}


def is_white(image):
    return image[..., 0] > 127


NOT_IN_EXIF = {
    "png": ("PNG", "RGB", png_text("XML:com.adobe.xmp", PngImagePlugin.iTXt(XMP.decode(), "", ""))),
    "png with alpha": ("PNG", "RGBA", png_text("XML:com.adobe.xmp", XMP.decode())),
    "png profile": (
        "PNG",
        "RGB",
        png_text("Raw profile type exif", f"\nexif\n32\n{exif_of(8).tobytes().hex()}"),
    ),
    "png text": ("PNG", "RGB", png_text("exif", exif_of(8).tobytes())),
    "jpeg": ("JPEG", "RGB", {"xmp": XMP}),
    "cmyk jpeg": ("JPEG", "CMYK", {"xmp": XMP}),
    "webp": ("WEBP", "RGB", {"xmp": XMP}),
    "avif": ("AVIF", "RGB", {"xmp": XMP}),
    "tiff": ("TIFF", "RGB", {"tiffinfo": {700: XMP}}),
}


@pytest.fixture(params=NOT_IN_EXIF)
def file_that_pillow_turns(request):
    format, mode, options = NOT_IN_EXIF[request.param]
    data = file_of(marked(), format, mode, **options)
    assert Image.open(io.BytesIO(data)).getexif()[0x0112] == 8
    return data


def with_mask(folder, image, mask, **options):
    for name, data in (("images", image), ("masks", mask)):
        (folder / name).mkdir()
        (folder / name / "a.png").write_bytes(data)
    return ImageFolder(folder / "images", masks=folder / "masks", **options)


@pytest.mark.parametrize("options", [{}, {"max_side": 24}])
def test_a_turn_outside_exif_moves_nothing(tmp_path, file_that_pillow_turns, options):
    source = with_mask(tmp_path, file_that_pillow_turns, file_of(marked(), "PNG", "L"), **options)
    shardkit.convert(source, tmp_path / "out", workers=1)
    step = 2 if options else 1
    sample = shardkit.open(tmp_path / "out")[0]
    assert np.array_equal(sample["mask"], marked()[::step, ::step])
    assert np.array_equal(is_white(sample["image"]), sample["mask"] > 0)

    coco = {
        "images": [{"id": 1, "file_name": "a.png", "height": 48, "width": 48}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 32, 16]}],
        "categories": [{"id": 1, "name": "block"}],
    }
    (tmp_path / "a.json").write_text(json.dumps(coco))
    boxes = Coco(tmp_path / "a.json", images=tmp_path / "images", **options)[0]["boxes"]
    assert boxes.tolist() == [[0, 0, 32 / step, 16 / step]]


def test_other_tools_shards_and_pillow_images_follow_the_rule(tmp_path, file_that_pillow_turns):
    write_tar(tmp_path / "a.tar", {"a.jpg": file_that_pillow_turns})
    field = shardkit.Image()
    dataset = shardkit.open(tmp_path / "a.tar", schema={"jpg": field})
    assert np.array_equal(is_white(dataset[0]["jpg"]), marked() > 0)
    (batch,) = Loader(dataset, 1)
    assert np.array_equal(is_white(batch["jpg"][0]), marked() > 0)
    image = Image.open(io.BytesIO(file_that_pillow_turns))
    if image.format != "TIFF":  # Pillow itself turns a TIFF that the user opened.
        assert np.array_equal(is_white(field.check(image)), marked() > 0)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(
    ("format", "mask_format", "is_mask_tagged"),
    [("JPEG", "PNG", False), ("PNG", "PNG", True), ("WEBP", "TIFF", False), ("TIFF", "TIFF", True)],
)
def test_exif_turns_a_picture_and_its_mask_once(
    tmp_path, orientation, format, mask_format, is_mask_tagged
):
    tag = {"exif": exif_of(orientation)}
    pixels = marked(48, 64)
    image = file_of(pixels, format, **tag)
    mask = file_of(pixels, mask_format, "L", **(tag if is_mask_tagged else {}))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file_of(pixels, "PNG", "L", **tag))))
    sample = with_mask(tmp_path, image, mask)[0]
    assert np.array_equal(sample["mask"], expected)
    assert np.array_equal(is_white(sample["image"]), sample["mask"] > 0)
    assert upright_size(image) == sample["mask"].shape


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_mask_is_turned_by_its_own_exif(tmp_path, format):
    mask = file_of(marked()[::-1, ::-1], format, "L", exif=exif_of(3))
    assert np.array_equal(with_mask(tmp_path, file_of(marked(), "PNG"), mask)[0]["mask"], marked())
