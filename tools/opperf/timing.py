"""`run_performance_test`: how long a function takes, from its call until its work has finished."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from weftline import engine
from weftline.engine import Device
from weftline.ops.layouts import DType, as_device, as_dtype
from weftline.tools.opperf import timers
from weftline.tools.opperf.inputs import (
    Arguments,
    Inputs,
    arguments_for,
    default_inputs,
    operator_of,
    takes,
)
from weftline.tools.opperf.timers import Passes, Record

Function: TypeAlias = Callable[..., Any]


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
    a random array that is passed by position. An operator has default inputs. The "native" timer
    adds up the time for which operators ran, and "python" times each call with its wait.
    """
    _check_options(profiler, warmup, runs)
    measure = functools.partial(
        _measure,
        run_backward=run_backward,
        is_native=profiler == "native",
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


def _measure(
    function: Function,
    inputs: Inputs,
    compare_numpy: bool,
    *,
    run_backward: bool,
    is_native: bool,
    dtype: DType,
    device: Device,
    warmup: int,
    runs: int,
) -> Record:
    name, operator = name_of(function), operator_of(function)
    accepted = _accepted_dtype(function, inputs, dtype, device)
    arguments = arguments_for(operator, inputs, accepted)
    call = _bound(function, arguments, device)
    passes = Passes.both(call) if run_backward else Passes(call)
    engine.waitall()
    if is_native:
        record = timers.by_profile(name, passes, device, warmup, runs)
    else:
        record = timers.by_clock(name, passes.run, warmup, runs)
    if compare_numpy and operator and operator.reference:
        reference = functools.partial(operator.reference, *arguments.operands, **arguments.keywords)
        with np.errstate(all="ignore"):
            record |= timers.by_clock(f"numpy_{name}", reference, warmup, runs)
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
