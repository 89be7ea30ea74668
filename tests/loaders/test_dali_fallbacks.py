"""`refusing_fallback` against nvImageCodec's real log. A CPU decoder logs as a fallback does."""

import os

import pytest

from shardkit import Image, UsageError
from tests.support import needs
from tests.support.sources import Listed, encoded, picture

needs.extra("dali")

from shardkit.loaders.dali import DaliLoader
from shardkit.loaders.dali.fallbacks import LOG_LEVEL, FallbackError, refusing_fallback


def loader_of(*formats):
    samples = [{"image": encoded(picture(0, 16, 16), format)} for format in formats]
    return DaliLoader(Listed({"image": Image()}, samples), 1, device="cpu")


def test_jpegs_decoded_on_the_cpu_are_counted_in_the_block_alone(capfd):
    loader = loader_of("JPEG", "PNG", "JPEG")
    list(loader)
    with pytest.raises(FallbackError, match="decoded 2 JPEGs on the CPU"), refusing_fallback():
        list(loader)
    assert LOG_LEVEL not in os.environ
    list(loader)
    assert "process #" not in capfd.readouterr().err


def test_pngs_are_no_fallback_and_other_output_is_passed_on(capfd):
    with refusing_fallback():
        os.write(2, b"the user's own\n")
        list(loader_of("PNG"))
    assert capfd.readouterr().err.strip() == "the user's own"


def test_a_dali_that_logs_nothing_is_refused(monkeypatch):
    monkeypatch.setattr("shardkit.loaders.dali.fallbacks.LOG_LEVEL", "UNREAD_BY_DALI")
    with pytest.raises(UsageError, match="would go unseen"), refusing_fallback():
        pytest.fail("the block must not run")
