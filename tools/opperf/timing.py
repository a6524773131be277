"""`run_performance_test`: how long a function takes, from its call until its work has finished."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from weftline import engine
from weftline.engine import Device
from weftline.ops import NDArray, autograd
from weftline.ops.autograd import tape
from weftline.ops.layouts import DType, as_device, as_dtype
from weftline.tools.opperf.inputs import (
    Arguments,
    Inputs,
    arguments_for,
    default_inputs,
    operator_of,
    takes,
)

Function: TypeAlias = Callable[..., Any]
Record: TypeAlias = dict[str, Any]

PERCENTILES = (50, 90, 99)


def run_performance_test(
    ops: Function | Sequence[Function],
    inputs: Sequence[Inputs] | None = None,
    run_backward: bool = True,
    dtype: Any = "float32",
    ctx: Device | None = None,
    profiler: str = "native",
    warmup: int = 10,
    runs: int = 50,
    *,
    compare_numpy: bool = False,
) -> list[dict[str, list[Record]]]:
    """Gives `[{name: [a record for each input]}]`, an item for each function, in milliseconds.

    Each input is a dict of keywords, in which a tuple under "data", "lhs" or "rhs" is the shape of
    a random array that is passed by position. An operator has default inputs. With `run_backward`
    the time covers recording and the backward pass too.
    """
    _check_options(profiler, warmup, runs)
    measure = functools.partial(
        _measure,
        run_backward=run_backward,
        dtype=as_dtype(dtype),
        device=as_device(ctx),
        warmup=warmup,
        runs=runs,
    )
    results = []
    for function in [ops] if callable(ops) else ops:
        if not callable(function):
            raise TypeError(f"ops must be a function or a list of them, got {ops!r}")
        cases = [default_inputs(operator_of(function))] if inputs is None else inputs
        results.append({name_of(function): [measure(function, x, compare_numpy) for x in cases]})
    return results


def name_of(function: Function) -> str:
    operator = operator_of(function)
    return operator.name if operator else getattr(function, "__name__", type(function).__name__)


def _check_options(profiler: str, warmup: int, runs: int) -> None:
    if profiler not in ("native", "python"):
        raise ValueError(f'profiler must be "native" or "python", got {profiler!r}')
    if warmup < 0 or runs < 1:
        raise ValueError(f"warmup must be 0 or more and runs 1 or more, got {warmup} and {runs}")
    if profiler == "native":
        raise NotImplementedError('opperf has no native timer; pass profiler="python"')


def _measure(
    function: Function,
    inputs: Inputs,
    compare_numpy: bool,
    *,
    run_backward: bool,
    dtype: DType,
    device: Device,
    warmup: int,
    runs: int,
) -> Record:
    name, operator = name_of(function), operator_of(function)
    accepted = _accepted_dtype(function, inputs, dtype, device)
    arguments = arguments_for(operator, inputs, accepted)
    call = _bound(function, arguments, device)
    record = _summary(name, _times(_with_backward(call) if run_backward else call, warmup, runs))
    if compare_numpy and operator and operator.reference:
        reference = functools.partial(operator.reference, *arguments.operands, **arguments.keywords)
        with np.errstate(all="ignore"):
            record |= _summary(f"numpy_{name}", _times(reference, warmup, runs, waits=False))
    if accepted != dtype:
        record["dtype"] = accepted.name
    return record | {"inputs": dict(inputs)}


def _accepted_dtype(function: Function, inputs: Inputs, dtype: DType, device: Device) -> DType:
    """An operator that refuses floats gets integers of the same width, if it takes those."""
    operator = operator_of(function)
    if operator and dtype.kind == "f":
        for candidate in (dtype, np.dtype(f"i{dtype.itemsize}")):
            with contextlib.suppress(TypeError), engine.capture():  # So that nothing runs.
                _bound(function, arguments_for(operator, inputs, candidate), device)()
                return candidate
    return dtype


def _bound(function: Function, arguments: Arguments, device: Device) -> functools.partial[Any]:
    operands, keywords = arguments.on(device)
    if takes(operator_of(function), "device"):
        keywords.setdefault("device", device)
    return functools.partial(function, *operands, **keywords)


def _with_backward(call: functools.partial[Any]) -> Callable[[], object]:
    """Each array of floats gets its gradient, from whichever results have a history."""
    given = [x for each in call.args for x in _items(each) if isinstance(x, NDArray)]
    sources = [each for each in given if each.dtype.kind == "f"]
    for each in sources:
        each.attach_grad()

    def both_passes() -> None:
        with autograd.record():
            results = _items(call())
        autograd.backward([*filter(tape.link_of, results)])

    return both_passes if sources else call


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _times(call: Callable[[], object], warmup: int, runs: int, waits: bool = True) -> list[float]:
    engine.waitall()
    times = []
    for _ in range(warmup + runs):
        started = time.perf_counter()
        call()
        if waits:
            engine.waitall()
        times.append((time.perf_counter() - started) * 1e3)
    return times[warmup:]


def _summary(name: str, times: Sequence[float]) -> Record:
    percentiles = {f"p{p}_time_{name}": float(np.percentile(times, p)) for p in PERCENTILES}
    return {f"avg_time_{name}": float(np.mean(times)), **percentiles}
