"""The epoch order and the random transforms, pinned to the values of the first release.

A saved loader state, and a run repeated from its seed, depend on these. If a test here fails, a
salt or a formula has changed: undo that, and do not update the expected values.
"""

import numpy as np
import pytest

import shardkit
from shardkit.loaders import Loader
from shardkit.order import Dealer, Order
from shardkit.transforms import (
    RandomCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomResizedCrop,
    RandomVerticalFlip,
    Seeded,
)
from tests.support import needs
from tests.support.sources import Numbers

# Seed, epoch, rank and world size. Each of the first three changes alone once.
RUNS = [(0, 0, 0, 2), (7, 0, 0, 2), (7, 3, 0, 2), (7, 3, 1, 2)]
SIDE = 100

ORDERS = {
    "global": {},
    "block": {"shuffle": "block", "window": 64},
    "weighted": {"cumulative_weights": np.cumsum(np.arange(1.0, 1001)), "draws": 300},
}


def draw_a_number(value, rng):
    # NumPy keeps the raw stream of a bit generator the same between its releases.
    return np.full((1, 1), rng.bit_generator.random_raw() % 10_000)


TRANSFORMS = {
    "crop": [RandomCrop(10)],
    "two crops": [RandomCrop(50), RandomCrop(10)],
    "resized crop": [RandomResizedCrop(10)],
    "horizontal flip": [RandomHorizontalFlip()],
    "vertical flip": [RandomVerticalFlip()],
    "quarter turn": [RandomQuarterTurn()],
    "seeded": [Seeded(draw_a_number)],
}

# Each list has an entry for each of RUNS.
FIRST_INDICES = {
    "global": [
        [780, 158, 111, 48, 483, 4, 951, 131],
        [844, 789, 769, 858, 295, 256, 227, 630],
        [40, 964, 520, 24, 767, 327, 884, 880],
        [11, 417, 905, 466, 675, 45, 572, 340],
    ],
    "block": [
        [499, 185, 453, 42, 480, 50, 441, 489],
        [402, 845, 842, 910, 868, 3, 853, 405],
        [793, 990, 505, 516, 416, 122, 767, 777],
        [673, 674, 324, 693, 393, 735, 204, 193],
    ],
    "weighted": [
        [924, 870, 703, 530, 833, 756, 584, 651],
        [253, 872, 827, 548, 804, 436, 202, 980],
        [685, 714, 826, 472, 486, 599, 571, 699],
        [996, 493, 879, 382, 577, 871, 391, 885],
    ],
}
FIRST_KEYS = [8794055223313710376, 5888735466053526714, 652356683633579521, 15423795628812912689]
TOP_LEFT_PIXELS = {
    "crop": [
        [8548, 4904, 8353, 2720, 8949, 6441, 5520, 5875],
        [8160, 3005, 4510, 817, 1509, 3365, 2839, 929],
        [8983, 1986, 7616, 1809, 861, 3315, 7979, 2870],
        [4054, 780, 7642, 8364, 143, 8045, 422, 6156],
    ],
    "two crops": [
        [6052, 4021, 5160, 1951, 8753, 6946, 6944, 6153],
        [7662, 3421, 6411, 1329, 3831, 5248, 4232, 4435],
        [7655, 3767, 6922, 3043, 1356, 2913, 8364, 2471],
        [3248, 2254, 5726, 7458, 1041, 5233, 1243, 3434],
    ],
    "resized crop": [
        [905, 512, 4736, 2107, 2617, 1237, 2435, 1827],
        [5129, 821, 3714, 519, 917, 815, 505, 406],
        [3708, 2529, 808, 521, 2104, 1907, 2228, 4809],
        [1518, 3923, 3105, 3106, 511, 1113, 1920, 1224],
    ],
    "horizontal flip": [
        [0, 99, 99, 99, 0, 99, 99, 99],
        [99, 99, 99, 99, 99, 0, 99, 0],
        [99, 0, 99, 99, 0, 99, 99, 0],
        [99, 99, 0, 0, 0, 99, 0, 0],
    ],
    "vertical flip": [
        [9900, 9900, 0, 0, 9900, 9900, 9900, 0],
        [0, 9900, 0, 9900, 0, 9900, 0, 0],
        [0, 0, 0, 0, 9900, 9900, 9900, 0],
        [9900, 0, 9900, 9900, 9900, 9900, 0, 9900],
    ],
    "quarter turn": [
        [99, 99, 0, 99, 9900, 99, 99, 0],
        [9999, 9900, 9999, 99, 9900, 99, 9900, 9900],
        [0, 99, 9999, 99, 0, 0, 9999, 99],
        [9900, 9999, 99, 9999, 0, 0, 99, 0],
    ],
    "seeded": [
        [3352, 4379, 1860, 958, 7063, 7880, 2839, 9243],
        [5397, 1034, 5937, 7772, 3579, 4823, 7790, 5823],
        [284, 6950, 6862, 4991, 4737, 4111, 1942, 6701],
        [4571, 3132, 1374, 5270, 8791, 4273, 9688, 8694],
    ],
}


class Grids(shardkit.Source):
    """Each pixel holds 100 times its row plus its column, which shows where it came from."""

    schema = shardkit.Schema({"grid": shardkit.Array("int32", (SIDE, SIDE))})

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return {"grid": np.arange(SIDE * SIDE, dtype=np.int32).reshape(SIDE, SIDE)}


def first_step(name, seed, epoch, rank, world_size):
    order = Order([40] * 25, seed=seed, epoch=epoch, lanes=world_size, **ORDERS[name])
    return next(Dealer(8, rank, world_size).steps(order))


def top_left_pixels(name, seed, epoch, rank, world_size):
    transforms = {"grid": TRANSFORMS[name]}
    loader = Loader(Grids(), 8, transforms=transforms, seed=seed, rank=rank, world_size=world_size)
    loader.set_epoch(epoch)
    (batch,) = loader
    return batch["grid"][:, 0, 0].tolist()


@pytest.mark.parametrize("name", ORDERS)
def test_the_order_of_an_epoch(name):
    assert [first_step(name, *run).indices.tolist() for run in RUNS] == FIRST_INDICES[name]


def test_the_keys_for_random_transforms():
    assert [int(first_step("global", *run).keys[0]) for run in RUNS] == FIRST_KEYS


@pytest.mark.parametrize("name", TRANSFORMS)
def test_what_a_random_transform_draws(name):
    assert [top_left_pixels(name, *run) for run in RUNS] == TOP_LEFT_PIXELS[name]


def rotated_chunks(folder, seed):
    """The chunk that each of the first ten epochs reads, of five chunks with one sample each."""
    from shardkit.loaders.ffcv import ChunkedLoader

    loader = ChunkedLoader(folder, 1, rotate=True, seed=seed)
    return [int(batch["number"][0]) for _ in range(10) for batch in loader]


def test_the_rotation_of_chunks(tmp_path):
    needs.extra("ffcv")
    shardkit.convert(Numbers(5), tmp_path, "beton", shard_samples=1, workers=1)
    assert rotated_chunks(tmp_path, seed=0) == [4, 2, 3, 0, 1, 1, 4, 3, 0, 2]
    assert rotated_chunks(tmp_path, seed=7) == [4, 0, 2, 1, 3, 4, 0, 3, 2, 1]
