"""Subscripts and fields: views of arrays, items of tuples, and addresses to load and store."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from weftline.jit import arithmetic, layout
from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer.conversions import (
    as_index,
    coerce,
    convert,
    describe,
    each_once,
    item,
    items,
    once,
    scalar,
    static,
)
from weftline.jit.infer.operators import advance
from weftline.jit.infer.program import Site
from weftline.jit.infer.promotion import join
from weftline.jit.tree import Apply, Choice, Const, Expr, Index, Read, integer, may_change_memory

_HIGHEST = 2**63 - 1


class Slice(NamedTuple):
    start: Expr | None
    stop: Expr | None
    step: Expr | None


Subscripts = Sequence[Expr | Slice]


def subscript(site: Site, base: Expr, subscripts: Subscripts) -> Expr:
    """`base[subscripts]` as a value."""
    if isinstance(base.type, t.Tuple):
        return _tuple_item(site, base, _single(subscripts))
    if isinstance(base.type, t.Vector):
        position = static(as_index(_single(subscripts)), "a lane")
        if not 0 <= position < base.type.lanes:
            raise Refusal(f"{base.type} has no lane {position}")
        return Apply(base.type.element, "lane", (base,), position)
    if isinstance(base.type, t.Array) and not _selects_element(base.type, subscripts):
        return _view(site, base, subscripts)
    return load(address(site, base, subscripts))


def address(site: Site, base: Expr, subscripts: Subscripts) -> Expr:
    """Where `base[subscripts]` is stored."""
    if isinstance(base.type, t.Pointer):
        return advance(base, _single(subscripts))
    if not isinstance(base.type, t.Array):
        raise Refusal(f"expected an array, got {describe(base)}")
    view = _view(site, base, subscripts)
    if not _selects_element(base.type, subscripts):
        raise Refusal("a row or slice cannot be assigned to; loop over its elements")
    return Apply(t.Pointer(base.type.element, base.type.swapped), "data", (view,))


def field_address(base: Expr, name: str) -> Expr:
    if not isinstance(base.type, t.Reference):
        raise Refusal(f"the attributes of {describe(base)} cannot be assigned to")
    field = layout.layout_of(base.type.struct).fields.get(name)
    if field is None:
        raise Refusal(f"{base.type} has no field '{name}'")
    return Apply(t.Pointer(field.type), "offset", (base, integer(field.offset)))


def load(pointer: Expr) -> Expr:
    assert isinstance(pointer.type, t.Pointer)
    match pointer.type.target:
        case t.Embedded(struct):
            return Apply(t.Reference(struct), "retype", (pointer,))
        case t.Run(item_type):
            return Apply(t.Pointer(item_type), "retype", (pointer,))
        case t.Cell():
            return pointer
        case target:
            return Apply(target, "load", (pointer,))


def store(pointer: Expr, value: Expr, *, in_array: bool) -> Expr:
    """An array casts what it is given, as NumPy's does. Other memory checks the width."""
    assert isinstance(pointer.type, t.Pointer)
    target = pointer.type.target
    if isinstance(target, t.Embedded | t.Run | t.Cell):
        raise Refusal(f"{target} cannot be assigned to as a whole")
    value = convert(value, target) if in_array else coerce(value, target)
    return Apply(t.NONE, "store", (value, pointer))


def extent(array: Expr, axis: int) -> Expr:
    # Reaching through `a[i]` to `a` lets the bounds analysis see `a[i][j]` as `a[i, j]`.
    if isinstance(array, Apply) and _is_row(array):
        return extent(array.operands[0], axis + 1)
    return Apply(t.PY_INT, "extent", (array,), axis)


def _is_row(array: Expr) -> bool:
    if isinstance(array, Apply) and array.operation == "take" and array.detail == 0:
        return _is_row(array.operands[0])
    return isinstance(array, Read)


def _selects_element(array: t.Array, subscripts: Subscripts) -> bool:
    return len(subscripts) == array.ndim and not any(isinstance(s, Slice) for s in subscripts)


def _single(subscripts: Subscripts) -> Expr:
    if len(subscripts) != 1 or isinstance(subscripts[0], Slice):
        raise Refusal("expected one integer subscript")
    return subscripts[0]


def _view(site: Site, array: Expr, subscripts: Subscripts) -> Expr:
    assert isinstance(array.type, t.Array)
    if len(subscripts) > array.type.ndim:
        raise Refusal(f"{len(subscripts)} subscripts are too many for {array.type}")

    def narrow(whole: Expr, subscripts: Subscripts) -> Expr:
        view, kept = whole, 0
        for axis, chosen in enumerate(subscripts):
            if isinstance(chosen, Slice):
                view = _slice(site, view, kept, extent(whole, axis), chosen)
                kept += 1
            else:
                index = Index(t.PY_INT, as_index(chosen), extent(whole, axis), axis, site.location)
                view = _take(view, kept, index)
        return view

    parts = [x for chosen in subscripts for x in _parts(chosen) if x]
    if may_change_memory(parts) or any(map(_has_varying_step, subscripts)):
        # Python evaluates all of them, from left to right, before it checks any.
        return each_once([array, *parts], lambda x: narrow(x[0], _refill(subscripts, x[1:])))
    if _is_row(array):
        return narrow(array, subscripts)
    return once(array, lambda whole: narrow(whole, subscripts))


def _parts(chosen: Expr | Slice) -> Sequence[Expr | None]:
    return chosen if isinstance(chosen, Slice) else [chosen]


def _has_varying_step(chosen: Expr | Slice) -> bool:
    return isinstance(chosen, Slice) and not isinstance(chosen.step, Const | None)


def _refill(subscripts: Subscripts, parts: Sequence[Expr]) -> Subscripts:
    """The same subscripts, made of other expressions."""
    rest = iter(parts)
    return [
        Slice(*(x and next(rest) for x in chosen)) if isinstance(chosen, Slice) else next(rest)
        for chosen in subscripts
    ]


def _take(array: Expr, axis: int, index: Expr) -> Expr:
    type_ = array.type
    assert isinstance(type_, t.Array)
    dense = type_.dense and axis < type_.ndim - 1
    result = dataclasses.replace(type_, ndim=type_.ndim - 1, dense=dense)
    return Apply(result, "take", (array, index), axis)


def _slice(site: Site, array: Expr, axis: int, length: Expr, bounds: Slice) -> Expr:
    type_ = array.type
    assert isinstance(type_, t.Array)
    step = checked_step(site, bounds.step or integer(1))
    keeps_stride = isinstance(step, Const) and step.value == 1
    result = dataclasses.replace(
        type_, dense=type_.dense and (keeps_stride or axis < type_.ndim - 1)
    )

    def cut(step: Expr) -> Expr:
        forward = Apply(t.PY_BOOL, "gt", (step, integer(0)))
        start, stop = (
            as_index(bound) if bound else Choice(t.PY_INT, forward, integer(far), integer(-far))
            for bound, far in ((bounds.start, -_HIGHEST), (bounds.stop, _HIGHEST))
        )
        span = site.call(arithmetic.slice_span, length, start, stop, step)
        return Apply(result, "slice", (array, span, step), axis)

    return once(step, cut)


def checked_step(site: Site, step: Expr) -> Expr:
    step = as_index(step)
    if isinstance(step, Const) and step.value != 0:
        return step
    return site.call(arithmetic.checked_step, step)


def _tuple_item(site: Site, value: Expr, position: Expr) -> Expr:
    assert isinstance(value.type, t.Tuple)
    length, position = len(value.type.items), as_index(position)
    if length == 0 or (isinstance(position, Const) and not -length <= position.value < length):
        raise Refusal(f"this index is out of range for a tuple of {length}")
    if isinstance(position, Const):
        return item(value, position.value % length)

    def pick(options: list[Expr], index: Expr) -> Expr:
        common = join(options)
        scalar(convert(options[0], common))

        def among(low: int, high: int) -> Expr:
            if high - low == 1:
                return convert(options[low], common)
            middle = (low + high) // 2
            below = Apply(t.PY_BOOL, "lt", (index, integer(middle)))
            return Apply(common, "select", (below, among(low, middle), among(middle, high)))

        return among(0, length)

    checked = Index(t.PY_INT, position, integer(length), 0, site.location)
    return once(value, lambda held: once(checked, lambda index: pick(items(held), index)))
