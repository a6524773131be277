"""Declaring an elementwise operator by its scalar body."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from weftline import jit
from weftline.ops import layouts, mapping
from weftline.ops.declaration import Function, declare
from weftline.ops.layouts import FLOAT32, DType, Layout
from weftline.ops.loops import Guarded
from weftline.ops.steps import Step

TypeRule: TypeAlias = Callable[..., Sequence[DType]]
"""From the inputs' layouts to the types that the body takes, followed by the one that it gives."""

Shortcut: TypeAlias = tuple[Callable[..., Any], Callable[..., Any]]


def elementwise(
    types: np.ufunc | TypeRule,
    *,
    compares: bool = False,
    shortcut: Shortcut | None = None,
    **declared: Any,
) -> Callable[[Callable[..., Any]], Function]:
    """`types` is a rule, or the ufunc whose rule to follow. Other keywords are `declare`'s.

    A `shortcut` is the `applies` and the `quick` of a `loops.Guarded`.
    """
    type_rule = like(types) if isinstance(types, np.ufunc) else types

    def register(scalar_function: Callable[..., Any]) -> Function:
        name, general = (
            declared.pop("name", scalar_function.__name__),
            jit.function(scalar_function),
        )
        body: Callable[..., Any] = Guarded(general, *shortcut) if shortcut else general

        def rule(*inputs: Layout, out: Layout | None = None) -> Step:
            return elementwise_step(name, body, type_rule, inputs, out, compares=compares)

        operands = [*inspect.signature(scalar_function).parameters.values()]
        out = inspect.signature(rule).parameters["out"]
        rule.__signature__ = inspect.Signature([*operands, out])  # type: ignore[attr-defined]
        rule.__doc__, rule.__module__ = scalar_function.__doc__, scalar_function.__module__
        return declare(len(operands), name=name, takes_numbers=True, **declared)(rule)

    return register


def elementwise_step(
    name: str,
    body: Callable[..., Any],
    type_rule: TypeRule,
    inputs: Sequence[Layout],
    out: Layout | None,
    *,
    compares: bool = False,
    may_fail: bool = False,
) -> Step:
    """For an operator whose own rule chooses among bodies."""
    if None in inputs:
        raise TypeError("an operand is None")
    *taken, given = type_rule(*inputs)
    if out is not None:
        shape = mapping.broadcast_shape(*(each.shape for each in inputs))
        mapping.check_out(out, shape, given, may_broadcast=True)
    formula = mapping.Formula(name.lstrip("_"), body, taken, given, may_fail)
    is_exact = compares and any(x.dtype.kind in "iu" and not x.weak for x in inputs)
    return mapping.mapping_step(formula, inputs, out, has_out=out is not None, compares=is_exact)


def like(ufunc: np.ufunc) -> TypeRule:
    """NumPy's rule, except that float32 stands for float16."""

    def rule(*inputs: Layout) -> list[DType]:
        try:
            found = ufunc.resolve_dtypes((*map(_as_numpy_sees, _with_defaults(inputs)), None))
        except TypeError:
            raise TypeError("it is not defined for these types") from None
        return [FLOAT32 if dtype == np.float16 else layouts.as_dtype(dtype) for dtype in found]

    return rule


def promote(*inputs: Layout) -> DType:
    """NumPy's common type."""
    examples = (x.weak() if x.weak else x.native_dtype for x in _with_defaults(inputs))
    return layouts.as_dtype(np.result_type(*examples))


def _with_defaults(inputs: Sequence[Layout]) -> Sequence[Layout]:
    """Among Python's numbers alone, each has the type that `array` would give it."""
    if not all(each.weak for each in inputs):
        return inputs
    if any(each.weak is float for each in inputs):
        return [layouts.dense((), FLOAT32, None) if x.weak is float else x for x in inputs]
    return [layouts.dense((), each.dtype, None) for each in inputs]


def _as_numpy_sees(layout: Layout) -> Any:
    return layout.weak if layout.weak in (int, float) else layout.native_dtype
