"""What a message advises when an extra is absent, on machines that have builds of their own."""

import sys

import pytest

from shardkit import MissingExtraError
from shardkit.base import extras
from tests.support import needs


def message(extra, module):
    with pytest.raises(MissingExtraError) as caught, extras.needs(extra):
        __import__(module)
    return str(caught.value)


@pytest.mark.parametrize(
    ("extra", "module", "other_build"),
    [
        ("dali", "nvidia.dali", "pip install nvidia-dali-cuda130 torch"),
        ("tensorflow", "tensorflow", 'pip install "tensorflow[and-cuda]"'),
        ("torchvision", "torchvision", "to keep the torch that you have"),
    ],
)
def test_the_build_for_another_machine_is_named(monkeypatch, extra, module, other_build):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in message(extra, module)
    assert other_build in message(extra, module)


def test_a_dali_without_torch_is_kept(monkeypatch):
    needs.extra("dali")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install torch" in message("dali", "torch")
    assert "[dali]" not in message("dali", "torch")


def test_a_tensorflow_that_lacks_a_dependency_is_kept():
    needs.extra("tensorflow")
    assert "they need absent_dependency" in message("tensorflow", "absent_dependency")
    assert "[tensorflow]" not in message("tensorflow", "absent_dependency")
