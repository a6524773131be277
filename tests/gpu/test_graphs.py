"""The tests of gradients, compiled functions, symbols and custom operators, on a card."""

import pytest

from tests.ops.reference import assert_holds
from tests.ops.test_custom import (  # noqa: F401
    test_a_capture_runs_both_bodies_at_each_replay,
    test_an_exception_reaches_its_own_waiter_alone_with_its_own_type,
    test_gradients_agree_with_differences,
    test_nested_bodies_call_operators_and_wait_with_one_worker,
    test_replacing_an_output_in_the_list_is_an_error_and_a_part_leaves_zeros,
)
from tests.ops.test_gradients import (  # noqa: F401
    test_an_operator_has_the_gradient_of_its_differences,
)
from tests.ops.test_random_graphs import (  # noqa: F401
    test_a_random_program_gives_and_leaves_the_same_when_compiled,
)
from weftline import engine, ops
from weftline.ops import autograd, sym

pytestmark = [pytest.mark.usefixtures("arrays_on_the_card"), pytest.mark.thorough]


def test_a_bound_symbol_runs_forward_and_backward(card):
    a, b = sym.var("a"), sym.var("b")
    executor = sym.sum(sym.relu(sym.dot(a, b) - 6)).simple_bind(card, a=(2, 2), b=(2, 1))
    for _ in range(2):
        (output,) = executor.forward(a=[[1, 2], [3, 4]], b=[[1], [2]])
        executor.backward()
    assert (output.device, output.item()) == (card, 5)
    assert_holds(executor.grad_dict["b"], [[3], [4]])


def test_a_fused_chain_is_one_launch(double):
    chain, x = ops.compile(lambda x: ops.relu(x * 2 - 3) + x), ops.arange(4.0)
    chain(x).wait_to_read()
    double.reset_counts()
    assert_holds(chain(x), [0, 1, 3, 6])
    assert double.calls["cuLaunchKernel"] == 1


def test_a_gradient_comes_back_across_devices(card):
    x = ops.array([1.0, 2.0], device=engine.cpu(0))
    x.attach_grad()
    with autograd.record():
        y = (x.to(card) ** 2).to(engine.devices()[-1]).sum()
    y.backward()
    assert_holds(x.grad, [2, 4])
