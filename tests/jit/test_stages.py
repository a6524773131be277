"""Each stage of the compiler works on its own, with no machine code involved."""

import gc
import math

import pytest
from llvmlite import binding as llvm

from weftline import jit
from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.analysis.bounds import guards_of
from weftline.jit.analysis.effects import effects_of
from weftline.jit.analysis.parallel import plan_of
from weftline.jit.errors import Location, Refusal
from weftline.jit.infer.conversions import constant
from weftline.jit.infer.program import Program
from weftline.jit.infer.promotion import join
from weftline.jit.infer.statements import type_function
from weftline.jit.lower.module import Module
from weftline.jit.pipeline import lower_kernel

VECTOR = t.Array(t.FLOAT32, 1, dense=True)
NOWHERE = Location("nowhere.py", "identity", 1)


@jit.function
def sample(x, y, k):
    total = 0
    for i in jit.prange(0, len(x), 2):
        y[i] = x[k - 3 * i] + x[i * i]
        total += x[k]
    return total


def typed_sample():
    function = Program(type_function).specialise(sample._source, [VECTOR, VECTOR, t.PY_INT])
    return function, next(x for x in tree.walk(function.body) if isinstance(x, tree.For))


def test_inference_gives_a_typed_tree():
    function, loop = typed_sample()
    assert function.result == t.FLOAT32
    assert loop.parallel
    assert function.needs_context


def test_only_straight_subscripts_get_guards():
    assert sorted(guard.stride for guard in guards_of(typed_sample()[1])) == [-6, 0, 2]


def test_a_parallel_plan_names_inputs_and_reductions():
    plan = plan_of(typed_sample()[1])
    assert {local.name for local in plan.captured} == {"x", "y", "k"}
    assert {local.name: how for local, how in plan.reductions.items()} == {"total": "add"}
    assert plan.is_flat


def test_effects_come_from_the_tree():
    assert effects_of(typed_sample()[0])[:2] == ({0}, {1})


def test_a_tree_built_directly_can_be_lowered():
    x = tree.Local("x", t.FLOAT32)
    square = tree.Apply(t.FLOAT32, "mul", (tree.read(x), tree.read(x)))
    module = Module(inline_all=False)
    module.export("square", tree.Function(NOWHERE, [x], t.FLOAT32, [tree.Return(square, NOWHERE)]))
    llvm.parse_assembly(module.finish()).verify()
    assert "fmul float" in module.finish()


@pytest.mark.parametrize("is_enabled", [True, False])
def test_lowering_leaves_the_collector_as_it_found_it(request, is_enabled):
    request.addfinalizer(gc.enable)
    (gc.enable if is_enabled else gc.disable)()
    lower_kernel("entry", sample._source, [VECTOR, VECTOR, t.PY_INT])
    assert gc.isenabled() == is_enabled
    with pytest.raises(jit.CompileError):
        lower_kernel("entry", sample._source, [t.PY_INT] * 3)
    assert gc.isenabled() == is_enabled


def test_a_constant_adopts_only_a_type_that_holds_it():
    single = tree.Expr(t.FLOAT32)
    assert join([single, constant(-math.inf)]) == t.FLOAT32
    assert join([single, constant(0.1)]) == t.PY_FLOAT
    with pytest.raises(Refusal):
        join([single, tree.Expr(VECTOR)])
