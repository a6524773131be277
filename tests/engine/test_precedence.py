"""The order in which a replay lays its operators out in memory."""

import pytest

from weftline.engine.precedence import in_strands


@pytest.mark.parametrize(
    ("predecessors", "order"),
    [
        pytest.param([], [], id="nothing"),
        pytest.param([[], [], []], [0, 1, 2], id="independent"),
        pytest.param([[], [], [0], [1], [2], [3]], [0, 2, 4, 1, 3, 5], id="two chains in turn"),
        pytest.param([[], [0], [0], [1]], [0, 1, 3, 2], id="a fork goes on with its first branch"),
        pytest.param([[], [], [], [0, 1]], [0, 1, 3, 2], id="a join follows its latest input"),
    ],
)
def test_an_operator_lies_beside_the_one_that_is_likely_to_release_it(predecessors, order):
    assert in_strands(predecessors) == order
