"""What is particular to DaliLoader; test_exact_loaders.py has the rest."""

import pytest

import shardkit
from shardkit import UsageError
from shardkit.transforms import train_transforms
from tests.support import needs
from tests.support.sources import Numbers

needs.extra("dali")

import torch
from nvidia.dali import Pipeline

from shardkit.loaders.dali import DaliLoader


def operators(node):
    """Name and device of each operator on the way to a node, from the source on."""
    chain = []
    while node is not None:
        chain.insert(0, (getattr(node.source._op, "schema_name", ""), node.source._op.device))
        node = node.source.inputs[0] if node.source.inputs else None
    return chain


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_graph_serialises_with_each_operator_in_its_place(mixed, on_gpu):
    data = shardkit.open(mixed["tar"])
    loader = DaliLoader(data, 4, device="cpu", transforms={"image": train_transforms(16)})
    pipeline = Pipeline(4, 1, None)
    with pipeline:
        nodes = loader.define_graph(lambda: pytest.fail("no data runs"), on_gpu)
        pipeline.set_outputs(*nodes.values())
    assert (b"mixed" in pipeline.serialize()) == on_gpu
    device = "gpu" if on_gpu else "cpu"
    assert operators(nodes["image"])[1:] == [
        ("decoders__ImageSlice", "mixed" if on_gpu else "cpu"),
        ("Resize", device),
        ("CropMirrorNormalize", device),
    ]
    assert {name: node.device for name, node in nodes.items()} == {
        name: device for name in data.schema if name not in ("caption", "blob")
    }


def test_the_choice_of_device_is_explained(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UsageError, match="device='gpu', but"):
        DaliLoader(Numbers(1), 1, device="gpu")
    with pytest.warns(UserWarning, match="chose the CPU"):
        assert "on the CPU" in repr(DaliLoader(Numbers(1), 1))
