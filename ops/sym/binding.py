"""Checking the arrays that a symbol is bound to, and making those that are left to us."""

from collections.abc import Mapping, Sequence
from typing import Any

from weftline import ops
from weftline.engine import Device
from weftline.ops import contexts, exchange, layouts
from weftline.ops.autograd import tape
from weftline.ops.graph.tracing import Trace
from weftline.ops.layouts import FLOAT32, Layout, as_device, as_dtype, as_shape
from weftline.ops.ndarray import NDArray
from weftline.ops.sym import vertices
from weftline.ops.sym.executors import Executor
from weftline.ops.sym.vertices import Evaluation, Output, Variable, Vertex


def bind(
    outputs: Sequence[Output],
    device: Any,
    args: Any,
    args_grad: Any,
    grad_req: Any,
    aux_states: Any,
) -> Executor:
    device, order = as_device(device), vertices.in_order(outputs)
    names, state_names = vertices.variables_in(order)
    given = _by_name("args", args, names)
    if missing := [name for name in names if name not in given]:
        raise ValueError(f"bind: args has no array for {missing}")
    arrays = {
        x: given[x] if exchange.is_array(given[x]) else ops.array(given[x], device=device)
        for x in names
    }
    grads, states = (
        _by_name("args_grad", args_grad, names),
        _by_name("aux_states", aux_states, state_names),
    )
    for kind, each in (("args", arrays), ("args_grad", grads), ("aux_states", states)):
        for name, array in each.items():
            _check(f"{kind}[{name!r}]", array, device, arrays[name] if each is grads else None)
    if len(states) < len(state_names):
        known = _inferred(order, device, {x: a._layout for x, a in (arrays | states).items()})
        states = {x: states[x] if x in states else _zeros(known[x]) for x in state_names}
    return Executor(outputs, order, device, arrays, grads, _requests(grad_req, names), states)


def allocate(
    outputs: Sequence[Output],
    device: Any,
    grad_req: Any,
    dtypes: Mapping[str, Any],
    shapes: Mapping[str, Any],
) -> Executor:
    device, order = as_device(device), vertices.in_order(outputs)
    names, state_names = vertices.variables_in(order)
    every = [*names, *state_names]
    shapes, dtypes = _by_name("simple_bind", shapes, every), _by_name("type_dict", dtypes, every)
    known: dict[str, Layout] = {}
    for each in order:
        if isinstance(each, Variable) and (shape := shapes.get(each.label, each.shape)) is not None:
            dtype = as_dtype(dtypes.get(each.label, each.dtype), FLOAT32)
            known.setdefault(str(each.label), layouts.dense(as_shape(shape), dtype, device))
    if len(known) < len(every):
        known = _inferred(order, device, known)
    if missing := [name for name in every if name not in known]:
        raise ValueError(f"simple_bind: the shapes of {missing} are not known; pass them")
    requests = _requests(grad_req, names)
    wanted = [x for x in names if requests[x] != "null" and known[x].dtype.kind == "f"]
    arrays, grads, states = (
        {x: _zeros(known[x]) for x in each} for each in (names, wanted, state_names)
    )
    return Executor(outputs, order, device, arrays, grads, requests, states)


def _by_name(kind: str, given: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(given, list | tuple):
        if len(given) != len(names):
            raise ValueError(f"{kind} has {len(given)} items, for {names}")
        given = dict(zip(names, given, strict=True))
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{kind} must be a dict or a list, got {type(given).__name__}")
    if unknown := set(given or ()).difference(names):
        raise ValueError(f"{kind} names {sorted(unknown)}, but the symbol has only {names}")
    return {name: given[name] for name in names if given and given.get(name) is not None}


def _requests(grad_req: Any, names: Sequence[str]) -> dict[str, str]:
    given = [grad_req] * len(names) if isinstance(grad_req, str) else grad_req
    requests = dict.fromkeys(names, "null") | _by_name("grad_req", given, names)
    for request in requests.values():
        tape.check_request(request)
    return requests


def _check(what: str, array: Any, device: Device, gradient_of: NDArray | None) -> None:
    if not exchange.is_array(array):
        raise TypeError(f"{what} must be an NDArray, got {type(array).__name__}")
    if array.device is not device:
        raise ValueError(f"{what} is on {array.device}, not {device}; move it with .to()")
    if gradient_of is not None and array.shape != gradient_of.shape:
        raise ValueError(f"{what} has shape {array.shape}, not {gradient_of.shape}")
    if gradient_of is not None and gradient_of.dtype.kind == "f" and array.dtype.kind != "f":
        raise TypeError(f"{what} must hold floats, not {array.dtype}")


def _inferred(
    order: Sequence[Vertex], device: Device, known: dict[str, Layout]
) -> dict[str, Layout]:
    """With those that custom operators can tell."""
    with Trace() as trace, contexts.Setting({contexts.recording: None}):
        arrays = {name: trace.input(layout) for name, layout in known.items()}
        Evaluation(trace, device, arrays, None).run(order)
    return {name: array._layout for name, array in arrays.items()}


def _zeros(like: Layout) -> NDArray:
    return ops.zeros(like.shape, like.dtype, device=like.device)
