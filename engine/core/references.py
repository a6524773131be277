"""Taking and dropping an operator's Python references. That needs the GIL, unless it BORROWS."""

from __future__ import annotations

from weftline.engine.core import operators
from weftline.engine.core.state import BORROWS, CALLABLE, KEEPS_PROMISE, LENDS, Operator, Origin
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe


@function
def retain(reference: Maybe) -> None:
    if reference is not None:  # Most are None, and the test is cheaper than the call.
        py.Py_IncRef(reference)


@function
def drop(reference: Maybe) -> None:
    if reference is not None:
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
def counts_variables(operator: Operator) -> bool:
    """Those of one that is replayed, and runs natively, are kept alive by its `arguments`."""
    return operator.place == 0 or operator.kind >= CALLABLE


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
    for position in range(operator.request_count if counts_variables(operator) else 0):
        py.Py_DecRef(py.carrier_of(operators.requests_of(operator)[position].variable))


@function
def drop_arguments(operator: Operator) -> None:
    """Ahead of its other references."""
    converted, arguments, context = operator.converted, operator.arguments, operator.context
    operator.converted = operator.arguments = operator.context = None
    drop(converted)
    drop(arguments)
    drop(context)
