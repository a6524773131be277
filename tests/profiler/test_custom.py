"""Custom operators: their own code, and each operator that they call, under their name."""

import collections
import threading
import weakref

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, eventually, nothing
from tests.engine.outcomes import in_every_mode
from tests.profiler.reports import counts, names_in, sizes_in, trace_of
from weftline import engine, jit, ops, profiler
from weftline.ops import autograd, sym

CUSTOM = "Custom Operator"


class Rooted(ops.CustomOp):
    def __init__(self, first):
        self._first = first

    def forward(self, is_train, req, in_data, out_data, aux):
        ops.sqrt(self._first(in_data[0]), out=out_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        ops.add(out_grad[0], out_grad[0], out=in_grad[0])


class RootedProp(ops.CustomOpProp):
    def __init__(self, first=lambda x: x):
        super().__init__()
        self.create_operator = lambda *_: Rooted(first)


ops.register("Outer")(RootedProp)
ops.register("Inner")(RootedProp)

FORWARD = {"Outer::pure_python": 1, "Outer::sqrt": 1}
BACKWARD = {"_backward_Outer::pure_python": 1, "_backward_Outer::add": 1}


def custom_counts(profile):
    return collections.Counter(x.name for x in profile.events if x.category == CUSTOM)


@in_every_mode
def test_both_passes_are_broken_down_and_nothing_is_counted_twice(configure, session, mode):
    configure(mode=mode)
    x = ops.array([4.0])
    x.attach_grad()
    with profiler.profile() as p:
        with autograd.record():
            y = ops.Custom(x, op_type="Outer")
        y.backward()
        engine.waitall()
    assert counts(CUSTOM) == FORWARD | BACKWARD
    assert {"sqrt", "add", "Outer"}.isdisjoint(counts())
    assert {*trace_of(p).names(CUSTOM)} == {*FORWARD, *BACKWARD}


def test_they_show_even_when_other_operators_do_not(session):
    profiler.set_config(profile_imperative=False, profile_symbolic=False, continuous_dump=False)
    ops.Custom(ops.ones(1), op_type="Outer")
    engine.waitall()
    assert (counts(CUSTOM), counts()) == (FORWARD, {})


def test_a_nested_one_has_its_own_name():
    x = ops.array([4.0])
    with profiler.profile() as p:
        ops.Custom(x, op_type="Outer", first=lambda x: ops.Custom(x, op_type="Inner"))
    assert custom_counts(p) == FORWARD | {"Inner::pure_python": 1, "Inner::sqrt": 1}
    assert ("Inner", "Outer::sqrt") in trace_of(p).arrows


def test_concurrent_ones_and_their_caller_keep_their_operators_apart(configure):
    configure(workers=2)
    barrier, x = threading.Barrier(3), ops.array([4.0])

    def meet(x):
        barrier.wait(TIMEOUT)
        return x

    with profiler.profile() as p:
        for name in ("Outer", "Inner"):
            ops.Custom(x, op_type=name, first=meet)
        ops.sqrt(meet(x))
    assert sorted(names_in(p)) == ["Inner::pure_python", "Inner::sqrt", *FORWARD, "sqrt"]


def test_in_a_symbols_graph_they_go_by_their_registered_name():
    symbol = sym.Custom(sym.var("x"), op_type="Outer", name="layer")
    executor = symbol.simple_bind(engine.cpu(), x=(1,))
    with profiler.profile() as p:
        executor.forward(is_train=True)
        executor.backward()
    assert custom_counts(p) == FORWARD | BACKWARD


def test_in_a_compiled_function_each_call_counts():
    function, x = ops.compile(lambda x: ops.Custom(x, op_type="Outer")), ops.array([4.0])
    with profiler.profile() as p:
        function(x)
        function(x)
    assert custom_counts(p) == dict.fromkeys(FORWARD, 2)


def test_pure_python_leaves_out_waits(configure):
    def wait_for_a_child(x):
        token = engine.Var()
        engine.push(nothing, writes=[token], name="child")
        engine.wait(token)
        return x

    configure(workers=1)  # So the child runs only while the body waits.
    with profiler.profile() as p:
        ops.Custom(ops.array([4.0]), op_type="Outer", first=wait_for_a_child)
    body, child, _ = p.events
    assert child.name == "Outer::child"
    inner, stretches = child._operation, body._operation.stretches()
    assert all(end <= inner.started_at or start >= inner.ended_at for start, end in stretches)
    assert body.running <= body.end - body.start - child.running
    drawn = sum(x["dur"] for x in trace_of(p).slices(CUSTOM) if x["name"] == body.name)
    assert drawn == pytest.approx(body.running * 1e6, abs=0.1)


def test_pure_python_leaves_out_compiling_even_after_the_block():
    @jit.kernel
    def clear(x):
        x[0] = 0

    def compile_a_kernel(x):
        clear(np.ones(1))
        return x

    x = ops.array([4.0])
    gate = Gate(engine, writes=[x])
    with profiler.profile() as p:
        ops.Custom(x, op_type="Outer", first=compile_a_kernel)
    gate.open()
    (compiling,) = (x for x in trace_of(p).slices("compile") if x["name"] == "compile clear")
    body = p.events[0]
    assert body.running <= body.end - body.start - compiling["dur"] / 1e6


def test_a_body_that_runs_after_the_block_has_its_memory_counted():
    x = ops.array([4.0])
    gate = Gate(engine, writes=[x])
    with profiler.profile() as p:
        ops.Custom(x, op_type="Outer", first=lambda x: x + x)
    gate.open()
    assert ("<unk>:add", 4) in sizes_in(p)


def test_a_profile_does_not_keep_an_instance_alive():
    def first(x):
        return x

    with profiler.profile() as p:
        ops.Custom(ops.array([4.0]), op_type="Outer", first=first)
        engine.waitall()
    held = weakref.ref(first)
    del first
    assert len(p.events) == 2
    assert eventually(lambda: held() is None)  # The janitor may be the one that lets go.
