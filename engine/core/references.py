"""Taking and dropping an operator's Python references. That needs the GIL, unless it BORROWS."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import operators
from weftline.engine.core.state import BORROWS, KEEPS_PROMISE, LENDS, Operator, Origin
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import IS_FREE_THREADED, Maybe
from weftline.jit.lowlevel import Pointer, i64

# With a GIL, the stable ABI has an object start with its count. Changing that here takes 6% or
# more off the benchmark's replay, between cores that are far apart. A count this high may mark an
# immortal object, and is left to CPython.
_ORDINARY_BELOW = 2**30


@function
def retain(reference: Maybe) -> None:
    if reference is None:
        return
    count = cast(Pointer[i64], reference)
    if not IS_FREE_THREADED and 0 < count[0] < _ORDINARY_BELOW:
        count[0] += 1
    else:
        py.Py_IncRef(reference)


@function
def drop(reference: Maybe) -> None:
    if reference is None:
        return
    count = cast(Pointer[i64], reference)
    if not IS_FREE_THREADED and 1 < count[0] < _ORDINARY_BELOW:
        count[0] -= 1
    else:
        py.Py_DecRef(reference)


@function
def retain_origin(origin: Origin) -> None:
    retain(origin.callee)
    retain(origin.name)
    retain(origin.device)
    retain(origin.code)


@function
def drop_origin(origin: Origin) -> None:
    drop(origin.callee)
    drop(origin.name)
    drop(origin.device)
    drop(origin.code)


@function
def drop_all(operator: Operator) -> None:
    if operator.references == BORROWS:
        return
    if operator.references != LENDS:
        drop_origin(operator.origin)
    if operator.references == KEEPS_PROMISE:
        py.Py_DecRef(py.carrier_of(operator.owner))
    drop(operator.converted)
    drop(operator.arguments)
    drop(operator.context)
    if operator.probe is not None:
        py.Py_DecRef(py.carrier_of(operator.probe))
    for position in range(operator.request_count):
        drop(py.carrier_of(operators.requests_of(operator)[position].variable))


@function
def drop_arguments(operator: Operator) -> None:
    """Ahead of its other references."""
    converted, arguments, context = operator.converted, operator.arguments, operator.context
    operator.converted = operator.arguments = operator.context = None
    drop(converted)
    drop(arguments)
    drop(context)
