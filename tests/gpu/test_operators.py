"""The operators' own tests, with their arrays on a card."""

import numpy as np
import pytest

from tests.ops.operands import ARRAY_FORMS, Held
from tests.ops.test_indexing import (  # noqa: F401
    test_assignment_agrees_with_numpy,
    test_indexing_agrees_with_numpy,
    test_the_last_of_several_assignments_to_an_element_stays,
    test_the_value_and_the_key_may_be_the_target_itself,
)
from tests.ops.test_layouts import (  # noqa: F401
    test_a_float32_sum_does_not_drift_on_long_input,
    test_an_array_may_have_64_axes,
    test_an_output_with_gaps_leaves_them_as_they_were,
    test_argmax_picks_the_first_of_a_tie_or_of_the_nans_at_any_border,
    test_the_output_of_any_other_operator_may_be_its_input,
)
from tests.ops.test_operators import (  # noqa: F401
    test_an_elementwise_operator_agrees_on_all_combinations_of_edge_values,
    test_an_operator_agrees_with_numpy,
)
from weftline import engine, ops

pytestmark = [pytest.mark.usefixtures("arrays_on_the_card"), pytest.mark.thorough]


@pytest.mark.parametrize("form", ARRAY_FORMS)
def test_the_borrowed_tests_do_use_the_card(form, card):
    assert Held(np.ones((2, 3)), form).make().device is card


@pytest.mark.parametrize(
    "draw",
    [
        lambda **place: ops.random.uniform(-1, 2, 1000, **place),
        lambda **place: ops.random.normal(1, 2, (30, 7), "float64", **place),
        lambda **place: ops.random.randint(0, 1000, 999, **place),
    ],
)
def test_a_seed_gives_the_draws_that_it_gives_on_the_cpu(draw, card):
    drawn = []
    for device in (engine.cpu(0), card):
        ops.random.seed(5)
        drawn.append([draw(device=device).asnumpy() for _ in range(2)])
    np.testing.assert_allclose(*drawn, rtol=1e-6, atol=1e-12)


def test_an_operator_with_no_gpu_form_says_so_at_the_call():
    x = ops.ones(3)
    with pytest.raises(BufferError, match="only as a copy on the host"):
        x.__dlpack__()
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 1, 1]
    pytest.importorskip("mpi4py")
    with pytest.raises(NotImplementedError, match="allreduce has no GPU form"):
        ops.mpi.allreduce(x)


def test_kernels_that_differ_only_in_an_unused_load_do_not_share_a_twin():
    for dtype in ("int64", "int32", "int8"):
        assert ops.isnan(ops.ones((3, 5), dtype)[:, ::2]).tolist() == [[False] * 3] * 3
