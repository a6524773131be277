"""Finding the variables behind whatever a caller names or passes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from weftline.engine import compiled
from weftline.engine.arrays import vars_of_array
from weftline.engine.futures import Future
from weftline.engine.variables import Var
from weftline.jit import BoundKernel
from weftline.jit.arguments import array_behind
from weftline.jit.kernels import attach, bound_parts


def vars_of(obj: object) -> tuple[Var, ...]:
    """The Vars behind a Var, a NumPy array, a Future, or an object with `__engine_var__`.

    That attribute holds a Var or a tuple of them. Arrays that share memory share variables.
    """
    if _is_var(obj):
        return (obj,)  # type: ignore[return-value]
    if (held := getattr(obj, "__engine_var__", None)) is not None:
        found = tuple(held) if isinstance(held, tuple) else (held,)
        if not all(map(_is_var, found)):
            raise TypeError(
                f"{type(obj).__name__}.__engine_var__ must hold a Var or a tuple of them, "
                f"got {held!r}"
            )
        return found
    if isinstance(obj, np.ndarray):
        return vars_of_array(obj)
    if hasattr(obj, "__engine_array__"):
        return vars_of_array(array_behind(obj))
    hint = "an operator's arguments go in args=(...)"
    if obj is None:
        hint = "push returns None, and submit a Future"
    elif isinstance(obj, list | tuple):
        hint = "name its items one by one, as in wait(*items) or reads=[*items]"
    raise TypeError(
        "expected a Var, a NumPy array, a Future from submit or an object with __engine_var__, "
        f"got {type(obj).__name__}; {hint}"
    )


def _is_var(obj: object) -> bool:
    return issubclass(type(obj), Var)  # `isinstance` can be fooled, and the core trusts this.


def _stands_for_array(obj: object) -> bool:
    if isinstance(obj, np.ndarray):
        return True
    declares = hasattr(type(obj), "__engine_array__") or hasattr(obj, "__engine_var__")
    return declares and not isinstance(obj, type)


def holders_in(holders: object) -> tuple[object, ...]:
    """Of a `reads` or `writes` that is no list or tuple: one holder, or any iterable of them."""
    single = _stands_for_array(holders) or isinstance(holders, str | bytes)
    return (holders,) if single or not isinstance(holders, Iterable) else tuple(holders)


def _vars_of_all(holders: Iterable[object]) -> tuple[Var, ...]:
    return tuple(var for holder in holders for var in vars_of(holder))


def unwrap(arguments: tuple[Any, ...]) -> tuple[tuple[object, ...], list[object], tuple[Var, ...]]:
    """A callable's arguments with arrays unwrapped, those that have variables, and the Futures'."""
    seen, holders, futures = list(arguments), [], []
    for position, argument in enumerate(arguments):
        if type(argument) is Future:
            futures.append(argument)
        elif _stands_for_array(argument):
            holders.append(argument)
            if hasattr(argument, "__engine_array__"):
                seen[position] = array_behind(argument)
    return tuple(seen), holders, _vars_of_all(futures)


def attach_variables(bound: BoundKernel) -> None:
    """Leave on a bound kernel the Vars that it reads and those that it writes."""
    variant, given, converted = bound_parts(bound)
    layout = compiled.runtime.layout
    holders = given + converted[len(given) :]
    lists = (_vars_of_all(holders[at] for at in sorted(x)) for x in (variant.reads, variant.writes))
    attach(bound, tuple(lists), layout)
