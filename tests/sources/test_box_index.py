"""The index of vector shapes finds what shapely's tree does, among few candidates."""

import numpy as np
import pytest
import shapely

from shardkit.sources.geotiff.vectors.index import BoxIndex


@pytest.mark.parametrize("count", [0, 1, 257, 50_000])
def test_a_query_is_exact_and_tests_few_boxes(count):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 1000, (count, 2))
    boxes = np.hstack([corners, corners + rng.exponential(3, (count, 2))])
    index, tree = BoxIndex(boxes), shapely.STRtree(shapely.box(*boxes.T))
    for x, y in [*corners[:20], (-50, -50)]:
        bounds = (x, y, x + 20, y + 20)
        assert sorted(index.query(bounds)) == sorted(tree.query(shapely.box(*bounds)))
        assert len(index.candidates(bounds)) < 2000
