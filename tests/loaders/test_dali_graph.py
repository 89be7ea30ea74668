"""`DaliLoader(graph=function)`: the user's own operators."""

import functools
import itertools

import numpy as np
import pytest

import shardkit
from shardkit import UsageError
from shardkit.loaders import Loader
from shardkit.transforms import Normalize, Resize, Seeded
from tests.support import needs
from tests.support.sources import Numbers, rows

needs.extra("dali")

import torch
from nvidia.dali import Pipeline, fn, ops

from shardkit.loaders.dali import DaliLoader

on_cpu = functools.partial(DaliLoader, device="cpu")


def test_nodes_are_replaced_and_added_and_the_rest_is_as_in_loader(mixed):
    def graph(nodes):
        assert list(nodes) == ["image", "label", "boxes"]
        return {
            "image": fn.crop(fn.flip(nodes["image"]), crop=(8, 8), crop_pos_x=0, crop_pos_y=0),
            "whole": nodes["image"],
            "next": nodes["label"] + 1,
        }

    data = shardkit.open(mixed["beton"]).select("image", "label", "boxes", "caption")
    order = {"seed": 4, "rank": 1, "world_size": 2}
    batches = on_cpu(data, 5, graph=graph, **order)
    for found, expected in zip(batches, Loader(data, 5, **order), strict=True):
        assert list(found) == [*expected, "whole", "next"]
        for name in ("__key__", "__valid__", "label", "caption"):
            assert list(found[name]) == list(expected[name])
        corners = np.stack([image[:8, :-9:-1] for image in expected["image"]])
        assert np.array_equal(found["image"].numpy(), corners)
        assert np.array_equal(found["next"].numpy(), expected["label"] + 1)
        assert all(map(np.array_equal, found["whole"], expected["image"]))
        assert all(map(np.array_equal, found["boxes"], expected["boxes"]))


def test_the_graph_follows_the_transforms_and_keeps_their_dtype(mixed):
    data = shardkit.open(mixed["tar"]).select("image")
    transforms = {"image": [Resize((6, 6)), Normalize(dtype="bfloat16")]}
    (plain,) = on_cpu(data, 23, transforms=transforms)
    (negated,) = on_cpu(data, 23, transforms=transforms, graph=lambda n: {"image": -n["image"]})
    assert negated["image"].dtype == torch.bfloat16
    assert torch.equal(negated["image"], -plain["image"])


@pytest.mark.filterwarnings("error:The external source")
def test_a_graph_need_not_draw():
    (batch,) = on_cpu(Numbers(2), 2, shuffle=False, graph=lambda n: {"twice": n["number"] * 2})
    assert batch["twice"].tolist() == [0, 2]


@pytest.mark.filterwarnings("ignore:The external source")
def test_an_epoch_ends_even_if_the_graph_reads_no_field():
    loader = on_cpu(Numbers(3), 2, last_batch="partial", graph=lambda _: {"number": fn.ones()})
    assert [batch["number"].tolist() for batch in loader] == [[1, 1], [1]]


def drawing(nodes):
    return {"a": nodes.uniform(), "b": nodes.uniform(5, 7), "dali": fn.random.uniform()}


def draws(batches, *names):
    return {row["__key__"]: [float(row[name]) for name in names] for row in rows(batches)}


def test_uniform_does_not_depend_on_batches_ranks_or_resuming():
    loader = functools.partial(on_cpu, Numbers(40), graph=drawing)
    whole, stopped, resumed = loader(40), loader(3), loader(7)
    first, second = draws(whole, "a", "b"), draws(whole, "a", "b")
    start = draws(itertools.islice(stopped, 2), "a", "b")
    resumed.load_state_dict(stopped.state_dict())
    assert start | draws(resumed, "a", "b") == first
    ranks = itertools.chain(*(loader(4, rank=rank, world_size=2) for rank in (0, 1)))
    assert draws(ranks, "a", "b") == first
    assert all(first[key] != second[key] for key in first)
    a, b = np.transpose(list(first.values()))
    assert 0 <= a.min() < 0.2 < 0.8 < a.max() < 1
    assert 5 <= b.min() < 5.4 < 6.6 < b.max() <= 7
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.6


def test_dalis_own_draws_follow_the_seed_and_differ_among_ranks():
    def drawn(**options):
        loader = on_cpu(Numbers(8), 4, graph=drawing, **{"rank": 0, "world_size": 2, **options})
        return list(draws(loader, "dali").values())

    assert drawn(seed=1) != drawn() == drawn() != drawn(rank=1)


def test_on_a_gpu_the_nodes_are_there_and_so_are_the_outputs():
    def graph(nodes):
        assert (nodes["number"].device, nodes.uniform().device) == ("gpu", "cpu")
        return drawing(nodes)

    with Pipeline(2, 1, None):
        loader = on_cpu(Numbers(2), 2, graph=graph)
        nodes = loader.define_graph(lambda: pytest.fail("no data runs"), on_gpu=True)
    assert [node.device for node in nodes.values()] == ["gpu"] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": "flip"}, "graph is a function"),
        ({"graph": lambda nodes: nodes["number"]}, "returned DataNode; return a dict"),
        ({"graph": lambda nodes: {"x": nodes["text"]}}, "'text', and the nodes are number"),
        ({"graph": lambda nodes: {"x": 3}}, "returned int for 'x'"),
        ({"graph": lambda nodes: {"__key__": nodes["number"]}}, "which the loader sets"),
        ({"graph": lambda nodes: [nodes.uniform() for _ in range(65)]}, "64 times"),
        ({"graph": drawing, "sample_transform": lambda sample, rng: sample}, "no nodes"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(UsageError, match=message):
        list(on_cpu(Numbers(2), 2, **options))


@pytest.mark.parametrize(
    "step",
    [fn.flip, fn.decoders.image, ops.Flip, ops.Flip(), functools.partial(fn.flip), Seeded(fn.flip)],
)
def test_an_operator_in_a_list_of_transforms_points_to_graph(step):
    with pytest.raises(UsageError, match=r"is a DALI operator.*DaliLoader\(graph="):
        Loader(Numbers(2), 2, transforms={"number": [step]})
