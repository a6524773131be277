"""Lowering of loops that run on one thread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.analysis.alignment import element_to_align
from weftline.jit.analysis.bounds import Guard, guards_of
from weftline.jit.lower import hints, operations
from weftline.jit.lower.values import I64, Builder, Value, known

if TYPE_CHECKING:
    from weftline.jit.lower.body import Body

# In bytes of a run. A stencil loses by aligning rows of 1 KiB and gains from 2 KiB on, where the
# inner loop of a matrix product also takes a fifth less time.
_WORTH_ALIGNING = 1536


class Targets(NamedTuple):
    """Where `continue` and `break` go."""

    next_iteration: Any
    after: Any


class Range(NamedTuple):
    """Iteration `k` gives the counter `start + k * step`."""

    start: Value
    step: Value


def lower_while(body: Body, loop: tree.While) -> None:
    b = body.builder
    test, inside, exhausted, after = (b.append_basic_block("while") for _ in range(4))
    b.branch(test)
    b.position_at_end(test)
    if known(condition := body.value(loop.condition)):
        b.branch(inside)  # Inference counts on there being no other way out than `break`.
    else:
        b.cbranch(condition, inside, exhausted)
    b.position_at_end(inside)
    _iteration(body, loop, Targets(test, after))
    b.position_at_end(exhausted)
    _finish(body, loop, after)


def lower_for(body: Body, loop: tree.For) -> None:
    b, vectors = body.builder, loop.vectors
    values, count = evaluate_range(body, loop)
    after = b.append_basic_block("after")
    with contextlib.nullcontext() if vectors is None else hints.independent(b, vectors):
        iterate(body, loop, values, I64(0), count, after)
    _finish(body, loop, after)


def evaluate_range(body: Body, loop: tree.For) -> tuple[Range, Value]:
    """The loop's range and its length, which is capped where `len(range(...))` would overflow."""
    b = body.builder
    start, stop, step = map(body.value, (loop.start, loop.stop, loop.step))
    if known(step) == 1 and known(start) == 0:
        return Range(start, step), b.intrinsic("smax", stop, start)
    if known(step) == 1:
        count = b.intrinsic("umin", b.sub(stop, start), I64(2**63 - 1))
        return Range(start, step), b.select(b.icmp_signed("<", start, stop), count, I64(0))
    forward = b.icmp_signed(">", step, I64(0))
    low, high = b.select(forward, start, stop), b.select(forward, stop, start)
    last = b.udiv(b.sub(b.sub(high, low), I64(1)), b.select(forward, step, b.neg(step)))
    count = b.intrinsic("umin", b.add(last, I64(1)), I64(2**63 - 1))
    return Range(start, step), b.select(b.icmp_signed("<", low, high), count, I64(0))


def iterate(
    body: Body, loop: tree.For, values: Range, begin: Value, end: Value, after: Any
) -> None:
    """Run iterations `begin` to `end`, splitting them as `analysis/bounds.py` describes."""
    b, guards = body.builder, guards_of(loop)

    def run(k: Value) -> None:
        run_iteration(body, loop, values, k, after)

    with counting(b, begin, end) as outer:
        if not guards:
            return run(outer.value)
        set_counter(body, loop, values, outer.value)
        safe, shifts = b.sub(end, outer.value), {}
        for guard in guards:
            lasts, shifts[guard.subscript] = evaluate_guard(body, guard)
            safe = b.intrinsic("umin", safe, lasts)
        if body.module.only_streams:
            safe = _until_aligned(body, loop, guards, shifts, safe)
        hint = hints.streaming(b) if body.module.only_streams else contextlib.nullcontext()
        stop = b.add(outer.value, safe, flags=["nsw"])
        has_run = b.icmp_signed(">", safe, I64(0))
        with body.emitting_twice(), b.if_else(has_run, likely=True) as (unchecked, checked):
            with unchecked, hint, counting(b, outer.value, stop) as k:
                body.shifts |= shifts
                run(k.value)
                for index in shifts:
                    del body.shifts[index]
            with checked:
                run(outer.value)
        # Signed, which tells LLVM that the count stays positive, so that most wrapping folds away.
        outer.stride = b.intrinsic("smax", safe, I64(1))


def run_iteration(body: Body, loop: tree.For, values: Range, k: Value, after: Any) -> None:
    set_counter(body, loop, values, k)
    next_iteration = body.builder.append_basic_block("next")
    _iteration(body, loop, Targets(next_iteration, after))
    body.builder.position_at_end(next_iteration)


def evaluate_guard(body: Body, guard: Guard) -> tuple[Value, Value]:
    """For how many iterations from this one a subscript needs no check, and what wraps it."""
    b, position, extent = body.builder, body.value(guard.position), body.value(guard.extent)
    shift = wrapping_shift(b, position, extent)
    wrapped = b.add(position, shift)
    if guard.stride == 0:
        lasts = I64(-1)
    else:
        room = b.sub(b.sub(extent, I64(1)), wrapped) if guard.stride > 0 else wrapped
        lasts = b.add(b.udiv(room, I64(abs(guard.stride))), I64(1))
    return b.select(b.icmp_unsigned("<", wrapped, extent), lasts, I64(0)), shift


def _until_aligned(
    body: Body, loop: tree.For, guards: list[Guard], shifts: dict[tree.Index, Value], safe: Value
) -> Value:
    """Cut a long run short where an array reaches a cache line, so that the next starts on one.

    An access that straddles two lines is slow, which the benchmark's saxpy and stencil show.
    """
    element = element_to_align(loop, {guard.subscript: guard.stride for guard in guards})
    if element is None:
        return safe
    b, positions = body.builder, {guard.subscript: guard.position for guard in guards}

    def parts_of(view: tree.Expr) -> list[Value]:
        match view:
            case tree.Apply(operands=(array, tree.Index() as index)):
                position = b.add(body.value(positions[index]), shifts[index])
                return operations.apply(b, view, [parts_of(array), [position]])
        return body.parts(view)

    assert isinstance(element.type, t.Array)
    gap = b.and_(b.neg(b.ptrtoint(parts_of(element)[0], I64)), I64(t.CACHE_LINE - 1))
    itemsize = element.type.element.dtype.itemsize
    head = b.udiv(gap, I64(itemsize))
    shortened = b.select(b.icmp_unsigned(">", head, I64(0)), head, safe)
    return b.select(b.icmp_signed(">=", safe, I64(_WORTH_ALIGNING // itemsize)), shortened, safe)


def wrapping_shift(b: Builder, position: Value, extent: Value) -> Value:
    return b.select(b.icmp_signed("<", position, I64(0)), extent, I64(0))


def set_counter(body: Body, loop: tree.For, values: Range, k: Value) -> None:
    b = body.builder
    # A constant step is read from the tree, so that an outlined body knows it too.
    start, step = (
        I64(bound.value) if isinstance(bound, tree.Const) else value
        for bound, value in zip((loop.start, loop.step), values, strict=True)
    )
    unit = isinstance(loop.step, tree.Const) and loop.step.value == 1
    body.bind(loop.counter, [b.add(start, b.mul(k, step), flags=["nsw"] if unit else [])])


class Count:
    def __init__(self, value: Value) -> None:
        self.value = value
        self.stride = I64(1)


@contextlib.contextmanager
def counting(b: Builder, begin: Value, end: Value) -> Iterator[Count]:
    """Repeat the block for each number from `begin`, which is not negative, up to `end`."""
    before = b.block
    test, inside, done = (b.append_basic_block("count") for _ in range(3))
    b.branch(test)
    b.position_at_end(test)
    count = Count(b.phi(I64))
    count.value.add_incoming(begin, before)
    b.cbranch(b.icmp_signed("<", count.value, end), inside, done)
    b.position_at_end(inside)
    yield count
    count.value.add_incoming(b.add(count.value, count.stride, flags=["nuw", "nsw"]), b.block)
    b.branch(test)
    b.position_at_end(done)


def _iteration(body: Body, loop: tree.Repeat, targets: Targets) -> None:
    body.loops.append(targets)
    body.block(loop.body)
    body.jump(targets.next_iteration)
    body.loops.pop()


def _finish(body: Body, loop: tree.Repeat, after: Any) -> None:
    body.block(loop.orelse)
    body.jump(after)
    body.builder.position_at_end(after)
