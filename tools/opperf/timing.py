"""`run_performance_test`: how long a function takes, from its call until its work has finished."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from weftline import engine
from weftline.engine import Device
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
    a random array that is passed by position. An operator has default inputs.
    """
    _check_options(run_backward, profiler, warmup, runs)
    measure = functools.partial(
        _measure, dtype=as_dtype(dtype), device=as_device(ctx), warmup=warmup, runs=runs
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


def _check_options(run_backward: bool, profiler: str, warmup: int, runs: int) -> None:
    if profiler not in ("native", "python"):
        raise ValueError(f'profiler must be "native" or "python", got {profiler!r}')
    if warmup < 0 or runs < 1:
        raise ValueError(f"warmup must be 0 or more and runs 1 or more, got {warmup} and {runs}")
    lacking = {}
    if profiler == "native":
        lacking["native timer"] = 'profiler="python"'
    if run_backward:
        lacking["backward pass"] = "run_backward=False"
    if lacking:
        remedy = " and ".join(lacking.values())
        raise NotImplementedError(f"opperf has no {' and no '.join(lacking)}; pass {remedy}")


def _measure(
    function: Function,
    inputs: Inputs,
    compare_numpy: bool,
    *,
    dtype: DType,
    device: Device,
    warmup: int,
    runs: int,
) -> Record:
    name, operator = name_of(function), operator_of(function)
    accepted = _accepted_dtype(function, inputs, dtype, device)
    arguments = arguments_for(operator, inputs, accepted)
    record = _summary(name, _times(_bound(function, arguments, device), warmup, runs))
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


def _bound(function: Function, arguments: Arguments, device: Device) -> Callable[[], object]:
    operands, keywords = arguments.on(device)
    if takes(operator_of(function), "device"):
        keywords.setdefault("device", device)
    return functools.partial(function, *operands, **keywords)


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
