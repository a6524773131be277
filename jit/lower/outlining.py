"""Lowering of a `prange`: its body becomes a function, which the context's runner calls.

A loop with reductions is cut into blocks whose bounds depend on its length alone. The runner hands
out blocks instead of iterations, each block leaves a partial result, and the launcher folds those
in order. So the result has the same bits however the blocks were shared among threads.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from llvmlite import ir

from weftline.jit import abi, layout, tree
from weftline.jit import types as t
from weftline.jit.analysis.parallel import ParallelPlan, plan_of
from weftline.jit.lower import loops, numbers
from weftline.jit.lower.values import (
    I1,
    I32,
    I64,
    POINTER,
    Builder,
    Parts,
    Value,
    llvm_type,
    number,
    part_types,
)

if TYPE_CHECKING:
    from weftline.jit.lower.body import Body

_MAX_BLOCKS = 256
_FLAT_BLOCK = 1024  # Iterations. Shorter blocks spend their time starting and ending vector loops.
_BODY = ir.FunctionType(I32, [POINTER, POINTER, I64, I64])


def lower_parallel(body: Body, loop: tree.For) -> None:
    b, plan = body.builder, plan_of(loop)
    values, count = loops.evaluate_range(body, loop)
    block_size, units = _cut(b, plan, count)
    partials = [b.allocate(ir.ArrayType(I64, _MAX_BLOCKS)) for _ in plan.reductions]
    captured = [part for local in plan.captured for part in body.load(local)]
    frame = b.pack([*values, count, block_size, *partials, *captured])
    frame_address = b.allocate(frame.type)
    b.store(frame, frame_address)

    loops.set_counter(body, loop, values, b.lshr(count, I64(1)))  # A typical iteration.
    launch = b.allocate_bytes(*layout.measure(t.Embedded(abi.Loop)))
    fields = {
        "body": _outline(body, loop, plan, frame.type),
        "frame": frame_address,
        "count": units,
        "work": b.fmul(b.sitofp(count, ir.DoubleType()), body.value(plan.weight)),
        "is_predictable": I1(plan.is_predictable),
        "notes": body.module.add_notes(loop.location),
    }
    for name, value in fields.items():
        b.put(value, b.field(launch, abi.Loop, name))
    with b.if_then(b.icmp_signed(">", count, I64(0))):
        runner = b.fetch(b.field(body.context, abi.Context, "runner"), POINTER)
        status = b.call_pointer(runner, I32, body.context, launch)
        with b.if_then(b.icmp_signed("!=", status, I32(0)), likely=False):
            body.fail()

    for (local, operation), results in zip(plan.reductions.items(), partials, strict=True):
        with loops.counting(b, I64(0), units) as block:
            partial = b.fetch(_partial(b, results, block.value), llvm_type(local.type))
            body.store(local, [numbers.apply(b, operation, local.type, *body.load(local), partial)])
    body.block(loop.orelse)


def _cut(b: Builder, plan: ParallelPlan, count: Value) -> tuple[Value, Value]:
    """The iterations in each unit that the runner hands out, and the number of units."""

    def ceiling(total: Value, each: Value) -> Value:
        return b.udiv(b.add(total, b.sub(each, I64(1))), each)

    if not plan.reductions:
        return I64(1), count
    grain = _FLAT_BLOCK if plan.is_flat else 1
    grains = b.intrinsic("umax", ceiling(count, I64(grain * _MAX_BLOCKS)), I64(1))
    size = b.mul(grains, I64(grain))
    return size, ceiling(count, size)


def _outline(launcher: Body, loop: tree.For, plan: ParallelPlan, frame_type: Value) -> Value:
    function = launcher.module.new_function(f"{launcher.builder.function.name}.prange", _BODY)
    function.attributes.add("noinline")
    frame, context, begin, end = function.args
    with launcher.module.defining(function, context) as body:
        b, body.assigned_once = body.builder, launcher.assigned_once
        b.assume(b.icmp_signed(">=", begin, I64(0)))
        start, step, count, block_size, *rest = b.unpack(b.load(frame, typ=frame_type))
        values, partials = loops.Range(start, step), take(rest, len(plan.reductions))
        for local in plan.captured:
            body.bind(local, take(rest, len(part_types(local.type))))
        if not plan.reductions:
            loops.iterate(body, loop, values, begin, end, after=None)
        else:
            with loops.counting(b, begin, end) as block:
                for local, operation in plan.reductions.items():
                    body.store(
                        local, [number(llvm_type(local.type), identity_of(local, operation))]
                    )
                first = b.mul(block.value, block_size)
                b.assume(b.icmp_signed(">=", first, I64(0)))
                last = b.intrinsic("umin", b.add(first, block_size), count)
                loops.iterate(body, loop, values, first, last, after=None)
                for local, results in zip(plan.reductions, partials, strict=True):
                    b.put(body.load(local)[0], _partial(b, results, block.value))
        body.leave([])
    return function


def lower_reduce(body: Body, node: tree.Reduce) -> None:
    """Within a block the order of a reduction is free, which lets it vectorise."""
    b, type_ = body.builder, t.element_of(node.accumulator.type)
    operands = body.value(node.value), *body.load(node.accumulator)
    if type_.kind != "f":
        folded = numbers.apply(b, node.operation, type_, *operands)
    elif node.operation in ("min", "max"):  # These pass over NaN, as `max(best, x)` does.
        folded = b.intrinsic(f"{node.operation}imumnum", *operands)
    else:
        folded = getattr(b, f"f{node.operation}")(*operands, flags=["reassoc"])
    body.store(node.accumulator, [folded])


def identity_of(accumulator: tree.Local, operation: str) -> float:
    type_ = t.element_of(accumulator.type)
    if operation in ("add", "mul"):
        return -0.0 if operation == "add" else 1
    if type_.is_integer:
        limits = np.iinfo(type_.dtype)
        return limits.max if operation == "min" else limits.min
    lowest, highest = (-math.inf, math.inf) if type_.kind == "f" else (0, 1)
    return highest if operation == "min" else lowest


def _partial(b: Builder, results: Value, block: Value) -> Value:
    return b.offset(results, b.mul(block, I64(t.WORD)))


def take(parts: Parts, count: int) -> Parts:
    taken, parts[:count] = parts[:count], []
    return taken
