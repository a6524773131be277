"""Recording a call of an operator, with the gradient that its declaration gives.

A `gradient` has a function for each operand, or None where that is zero. The names of a function's
parameters say what it needs, and only that is kept until the backward pass:

    g         the gradient of the result
    y         the result
    layout    the layout of this operand
    layouts   those of all the operands
    any of the operator's own parameters, such as x1 or axis

It may give any shape that the operand broadcasts to, in any dtype and on any device. An operator of
a sequence has one function, which gives a list.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from weftline import ops
from weftline.ops import contexts, exchange
from weftline.ops.autograd import tape, walk
from weftline.ops.autograd.tape import Gradients, Link, Node, Recorded, Refusal
from weftline.ops.layouts import Layout

if TYPE_CHECKING:
    from weftline.ops.declaration import Operator
    from weftline.ops.ndarray import NDArray

Partial: TypeAlias = Callable[..., Any]
Declared: TypeAlias = Sequence[Partial | None] | None

ZERO: Declared = ()
"""The `gradient` of an operator whose result does not move when its operands move a little."""


def record(operator: Operator, /, *args: Any, **kwargs: Any) -> NDArray:
    """Every call comes here while recording."""
    if not operator.takes_sequence:
        args, kwargs = (*map(stacked, args),), {name: stacked(x) for name, x in kwargs.items()}
    token = contexts.recording.set(None)
    try:
        given = _defaults(operator) | dict(zip(operator.signature.parameters, args, strict=False))
        given |= kwargs
        operands = [given.get(name) for name in operator.operand_names]
        if operator.takes_sequence and hasattr(operands[0], "__iter__"):
            operands = _unpacked(operands[0])  # type: ignore[arg-type]
            args, kwargs = (operands, *args[1:]), {**kwargs}
            kwargs.pop(operator.operand_names[0], None)
        links = [*map(tape.link_of, operands)]
        if any(links):
            with as_one_node():
                call = functools.partial(operator.function, *args, **kwargs)
                return _record(operator, call, given, operands, links)
        result = operator.function(*args, **kwargs)
        if result is given.get("out"):
            tape.forget(result)
        return stays_detached(result, *operands[:1])
    finally:
        contexts.recording.reset(token)


def _unpacked(arrays: Sequence[Any]) -> list[Any]:
    """One array serves as the sequence of its rows, which must have a history too."""
    with contexts.Setting({contexts.recording: True}):
        return [*map(stacked, arrays)]


def stacked(value: Any) -> Any:
    """A list that holds recorded arrays as one array. NumPy's conversion would lose them."""
    if isinstance(value, list | tuple) and contexts.recording.get() and _has_gradient(value):
        return ops.stack(value)
    return value


def refuse_gradient(name: str, result: NDArray, given: Sequence[Any]) -> NDArray:
    """For an operator that has read these as numbers."""
    if contexts.recording.get() and result.dtype.kind == "f" and _has_gradient(given):
        tape.overwrite(result, _refusal(name))
    return result


def _has_gradient(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not {*map(type, value)} <= {int, float} and any(map(_has_gradient, value))
    return tape.link_of(value) is not None and value.dtype.kind == "f"


def _refusal(name: str) -> Refusal:
    return Refusal(f"backward: {name} has no gradient; detach its operands")


def as_one_node() -> contextlib.AbstractContextManager[None]:
    """In a trace, the nodes of one call share a name, and its backward nodes are named after it."""
    trace = contexts.tracing.get()
    return contextlib.nullcontext() if trace is None else trace.naming(trace.next_label())


def stays_detached(result: NDArray, source: Any = None) -> NDArray:
    """A view of a detached array is detached too."""
    if getattr(source, "_history", None) is tape.DETACHED and result._holder is source._holder:
        result._history = getattr(result, "_history", tape.DETACHED)
    return result


def _record(
    operator: Operator,
    call: Callable[..., NDArray],
    given: dict[str, Any],
    operands: list[Any],
    links: Sequence[Link | None],
) -> NDArray:
    partials = _partials(operator, links)
    needed = {name for each in partials if each for name in _needs(each)}
    out = given.get("out") if exchange.is_array(given.get("out")) else None
    parameters: list[Any] = [given.get(x) for x in needed.difference(operator.operand_names)]
    guarded = [x for x in (*operands, *parameters) if exchange.is_array(x)]
    unrounded = None
    if out is not None:
        tape.check_recordable(out)
        if "y" in needed and any(x.dtype.itemsize > out.dtype.itemsize for x in guarded):
            unrounded = call(out=None)  # A gradient may compare the result with an operand.
        guarded = [x for x in guarded if not _share_variables(x, out)]
        for at, name in enumerate(operator.operand_names):
            if name in needed and _share_variables(operands[at], out):
                operands[at] = operands[at].copy()
    result = call()
    if not all(map(exchange.is_array, operands)):
        operands = operator.convert(operands, out)

    node: Node
    name = operator.name.lstrip("_")
    layouts = [None if x is None else exchange.layout_of(x) for x in operands]
    if result.dtype.kind != "f" or (out is not None and _casts_integers(operator, layouts, given)):
        node = Recorded(name, links, tape.nothing, guarded)
    elif operator.gradient is None:
        node = _refusal(name)
    else:
        known = {"y": result if unrounded is None else unrounded, "layouts": layouts, **given}
        known.update(zip(operator.operand_names, operands, strict=False))
        kept = {name: tape.saved(known[name]) for name in needed - {"g", "layout"}}
        pull = _pull_sequence if operator.takes_sequence else _pull
        guarded += [result] * ("y" in needed)
        pull = functools.partial(pull, partials, kept, layouts)
        node = Recorded(name, links, pull, guarded)
    if out is None:
        tape.derive_from(operands[0], result, node)
    else:
        tape.overwrite(result, node)
    return result


def _casts_integers(operator: Operator, layouts: Sequence[Any], given: dict[str, Any]) -> bool:
    """Whether a result is a float only because `out` is, as that of a comparison may be."""
    if operator.gradient is not None:
        return False
    parameters = {
        x: value for x, value in given.items() if x not in (*operator.operand_names, "out")
    }
    return operator.step(*layouts, **parameters).result.dtype.kind != "f"


def _partials(operator: Operator, links: Sequence[Link | None]) -> Sequence[Partial | None]:
    """Those that may be called."""
    if operator.takes_sequence:
        return operator.gradient or ()
    declared = operator.gradient or [None] * len(links)
    return [each if link else None for each, link in zip(declared, links, strict=True)]


def _pull(
    partials: Sequence[Partial | None],
    kept: dict[str, Any],
    layouts: Sequence[Any],
    gradients: Gradients,
    wanted: Sequence[bool],
) -> Gradients:
    return [
        fitted(_apply(partial, kept, gradients[0], layout), layout)
        if is_wanted and partial and layout.dtype.kind == "f"
        else None
        for partial, layout, is_wanted in zip(partials, layouts, wanted, strict=True)
    ]


def _pull_sequence(
    partials: Sequence[Any],
    kept: dict[str, Any],
    layouts: Sequence[Any],
    gradients: Gradients,
    wanted: Sequence[bool],
) -> Gradients:
    parts = zip(_apply(partials[0], kept, gradients[0], None), layouts, wanted, strict=True)
    return [fitted(x, like) if want and like.dtype.kind == "f" else None for x, like, want in parts]


def _apply(partial: Partial, kept: dict[str, Any], g: Any, layout: Layout | None) -> Any:
    known = kept | {"g": g, "layout": layout}
    return partial(*[known[name] for name in _needs(partial)])


def fitted(gradient: NDArray, like: Layout) -> NDArray:
    """Summed over the axes along which an operand was broadcast, and converted to its type."""
    if gradient.shape != like.shape:
        lengths = (*[1] * gradient.ndim, *like.shape)[like.ndim :]
        axes = tuple(at for at, length in enumerate(lengths) if length != gradient.shape[at])
        gradient = ops.reshape(ops.sum(gradient, axes) if axes else gradient, like.shape)
    return walk.conformed(gradient, like)


def _share_variables(operand: Any, out: NDArray) -> bool:
    shared = set(exchange.variables_of(out))
    return exchange.is_array(operand) and not shared.isdisjoint(exchange.variables_of(operand))


@functools.cache
def _needs(partial: Partial) -> tuple[str, ...]:
    return tuple(inspect.signature(partial).parameters)


@functools.cache
def _defaults(operator: Operator) -> dict[str, Any]:
    return {name: each.default for name, each in operator.signature.parameters.items()}
