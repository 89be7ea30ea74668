"""Archives as the standard library writes them, and small images to put in them."""

import io
import tarfile
import zipfile

import numpy as np
from PIL import Image


def picture(number, format="JPEG", shape=(12, 16, 3)):
    file = io.BytesIO()
    pixels = np.random.default_rng(number).integers(0, 256, shape, np.uint8)
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def pictures(*names):
    return {name: picture(number) for number, name in enumerate(names)}


def below(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def _pairs(files):
    return files.items() if isinstance(files, dict) else files


def tar_of(files, mode="w", format=tarfile.GNU_FORMAT):
    """A name that ends with a slash is a folder, and content that is text is a link's target."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, format=format) as tar:
        for name, data in _pairs(files):
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type = tarfile.SYMTYPE if data.startswith("..") else tarfile.LNKTYPE
                member.linkname, data = data, b""
            elif name.endswith("/"):
                member.type = tarfile.DIRTYPE
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in _pairs(files):
            archive.writestr(name, data)
    return file.getvalue()


def write_folder(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (folder / name).mkdir(exist_ok=True)
        else:
            (folder / name).write_bytes(data)
    return folder


def write(path, data):
    path.write_bytes(data)
    return path


def write_tar(path, files):
    return write(path, tar_of(files))


def write_zip(path, files):
    return write(path, zip_of(files))
