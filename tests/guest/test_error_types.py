"""What happens after an error follows from its type and its codes, whatever it says."""

import numpy as np
import pytest
import simplejpeg

import shardkit
from shardkit import DataError, StorageError
from shardkit.base.errors import LossyCastError
from shardkit.pixels import damage
from shardkit.sources import ImageFolder
from shardkit.storage import retries
from tests.support import needs
from tests.support.sources import encoded, picture


@pytest.fixture
def attempts_after(monkeypatch):
    """From a fault to the number of requests made, and the error that ends them."""
    monkeypatch.setattr(retries, "_PAUSES", (0, 0))

    def attempts(fault):
        made = []

        def request():
            made.append(fault)
            raise fault

        with pytest.raises((StorageError, FileNotFoundError)) as ended:
            retries.with_retries("s3://data/a", request)
        return len(made), ended.value

    return attempts


def s3_error(status, code, key="a"):
    needs.extra("s3")
    from botocore.exceptions import ClientError

    response = {"Error": {"Code": code, "Key": key}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError(response, "GetObject")


def test_a_timeout_is_known_by_its_code(attempts_after):
    assert attempts_after(s3_error(400, "RequestTimeout"))[0] == 3
    count, error = attempts_after(s3_error(404, "NoSuchKey", key="Timeout/1.jpg"))
    assert (count, type(error)) == (1, FileNotFoundError)


def test_missing_credentials_are_known_by_their_class(attempts_after):
    needs.extra("s3")
    from botocore.exceptions import NoCredentialsError

    class Renamed(NoCredentialsError):
        pass

    class CredentialServerBusy(ConnectionError):
        pass

    count, error = attempts_after(Renamed())
    assert count == 1
    assert "access is denied" in str(error)
    assert attempts_after(CredentialServerBusy())[0] == 3


def test_only_a_lossy_cast_points_to_the_mask_dtype(tmp_path):
    with pytest.raises(LossyCastError):
        shardkit.Scalar("uint8").check(300)
    folder = tmp_path / "would change"
    folder.mkdir()
    (folder / "a.png").write_bytes(encoded(picture(0, 8, 8), "PNG"))
    (folder / "a_mask.png").write_bytes(encoded(np.full((8, 8), 300, "uint16"), "PNG"))
    source = ImageFolder(folder, mask_suffix="_mask", mask_dtype="uint8")
    with pytest.raises(DataError, match="see --mask-dtype"):
        source[0]
    (folder / "a_mask.png").unlink()
    (folder / "a_mask.png").mkdir()
    with pytest.raises(DataError, match=r"not a regular file; check the path$"):
        source[0]


def test_a_jpeg_warning_in_unknown_words_counts_as_damage(monkeypatch):
    def decode(*arguments, **options):
        raise ValueError("something new")

    monkeypatch.setattr(simplejpeg, "decode_jpeg", decode)
    with pytest.raises(DataError, match="something new"):
        damage.require_intact(encoded(picture(0, 8, 8)))
