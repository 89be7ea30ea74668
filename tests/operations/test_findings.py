"""How an error becomes a finding's cause, remedy and offset."""

import io
import tarfile

import pytest

import shardkit
from shardkit import DataError
from shardkit.operations.verify import Finding

ODD_NAMES = ["a; b", "offset 5", "offset 1024; x"]


def write_damaged_tar(path):
    """Write a tar whose second header is damaged, and return tarfile's offset of that header."""
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for name in ("0.txt", "1.txt", "2.txt"):
            member = tarfile.TarInfo(name)
            member.size = 5
            tar.addfile(member, io.BytesIO(b"hello"))
    with tarfile.open(path) as tar:
        offset = tar.getmembers()[1].offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"X")
    return offset


@pytest.mark.parametrize("name", ODD_NAMES)
@pytest.mark.parametrize("layout", ["{}.tar", "{}/0.tar"])
def test_a_path_is_not_taken_for_a_remedy_or_an_offset(tmp_path, layout, name):
    plain, odd = tmp_path / "plain.tar", tmp_path / layout.format(name)
    write_damaged_tar(plain)
    offset = write_damaged_tar(odd)
    (expected,) = shardkit.verify(plain, workers=1).findings
    (finding,) = shardkit.verify(odd, workers=1).findings
    assert finding.offset == offset
    assert finding.remedy == expected.remedy
    assert finding.message == expected.message.replace(str(plain), str(odd))


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_message_may_name_a_file_nearby_or_quote_a_key(name):
    cause = f"/data/{name}/0.idx lacks the tar's sample {name!r}"
    finding = Finding.of(f"/data/{name}/0.tar", DataError(f"{cause}; index it again"))
    assert (finding.cause, finding.remedy, finding.offset) == (cause, "index it again", None)


def test_a_message_may_name_any_of_several_files():
    finding = Finding.among(["/data/a; b.tar"], "/data", "/data/a; b.tar is empty; leave it out")
    assert (finding.cause, finding.remedy) == ("/data/a; b.tar is empty", "leave it out")


def test_the_offset_is_shown_when_only_the_path_holds_the_word():
    finding = Finding("offset 5.tar", "offset 5.tar is damaged", "copy it", offset=512)
    assert finding.message == "offset 512: offset 5.tar is damaged; copy it"


def test_the_error_of_another_library_is_not_taken_apart():
    finding = Finding.of("0.tar", OSError("failed at offset 7; retrying"), "copy it")
    assert finding == Finding("0.tar", "OSError: failed at offset 7; retrying", "copy it")
