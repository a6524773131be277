"""Filling in a draft for each kind of thing that can be pushed, with what its arguments imply.

A function here that gives False has set an exception.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import contexts, drafts, refusals
from weftline.engine.core.drafts import Draft
from weftline.engine.core.state import (
    CALLABLE,
    EXCLUDES,
    GPU_KERNEL,
    IMPLIED,
    KERNEL,
    NATIVE,
    READS,
    WRITES,
    NativeState,
    Runtime,
)
from weftline.jit import cpython as py
from weftline.jit import dispatch, function
from weftline.jit.cpython import PyObject
from weftline.jit.dispatch import BoundState, Invocation
from weftline.jit.lowlevel import stack, u8

WRITING = WRITES | EXCLUDES
_GUESSED = READS | WRITING | IMPLIED


@function
def describe(draft: Draft, callee: PyObject, arguments: PyObject, infers: bool) -> bool:
    """`arguments` is a tuple. The operator's kind starts out as CALLABLE or ASYNCHRONOUS."""
    runtime, type_ = draft.scheduler.runtime, py.type_of(callee)
    is_kernel = type_ is runtime.kernel_type
    if not (is_kernel or type_ is runtime.bound_type or type_ is runtime.native_type):
        return describe_callable(draft, callee, arguments, infers)
    if draft.operator.kind != CALLABLE or draft.deletes:
        return refusals.refuse(runtime, refusals.NOT_PYTHON, callee)
    if is_kernel:
        return describe_kernel(draft, callee, arguments, infers)
    if py.PyTuple_Size(arguments) != 0:
        return refusals.refuse(runtime, refusals.TAKES_NO_ARGS, callee)
    draft.operator.origin.callee = py.retain(callee)
    if type_ is runtime.bound_type:
        return describe_bound(draft, callee, infers)
    native = cast(NativeState, py.payload_of(callee))
    draft.operator.kind = NATIVE
    draft.operator.entry, draft.operator.payload = native.function, native.payload
    return True


@function
def use_variant(draft: Draft, variant: PyObject) -> None:
    state, operator = dispatch.variant_state(variant), draft.operator
    operator.kind, operator.entry = u8(KERNEL if state.device is None else GPU_KERNEL), state.entry
    draft.home = state.device
    draft.has_host_arrays = state.device is None and state.reads | state.writes != 0
    forced = py.value_of(draft.scheduler.runtime.forced_tuning) if state.is_parallel else None
    if forced is not None:
        operator.tuning = u8(py.as_integer(forced))


@function
def describe_bound(draft: Draft, callee: PyObject, infers: bool) -> bool:
    bound = cast(BoundState, py.payload_of(callee))
    if bound.variant is None:
        return refusals.refuse(draft.scheduler.runtime, refusals.NOT_CALLABLE, None)
    use_variant(draft, bound.variant)
    draft.operator.payload = bound.frame
    if not infers:
        return True
    runtime = draft.scheduler.runtime
    is_current = bound.attachment is not None and bound.edition == runtime.layout
    if not (is_current or py.succeeded(py.call(runtime.attach_variables, callee))):
        return False
    attachment = cast(PyObject, bound.attachment)
    reads, writes = py.PyTuple_GetItem(attachment, 0), py.PyTuple_GetItem(attachment, 1)
    return drafts.add_vars(draft, reads, READS) and drafts.add_vars(draft, writes, WRITING)


@function
def describe_kernel(draft: Draft, kernel: PyObject, arguments: PyObject, infers: bool) -> bool:
    call, operator = stack(Invocation), draft.operator
    call.frame = draft.frame
    prepared = dispatch.prepare(draft.scheduler.runtime.known, kernel, arguments, call)
    if not prepared:
        dispatch.release(call)
        if not has_future(draft.scheduler.runtime, arguments):
            return False
        py.PyErr_Clear()  # Its types are not known yet, so it has to be called from Python.
        return describe_callable(draft, kernel, arguments, infers)
    operator.origin.callee, operator.converted = call.variant, call.arguments
    variant, converted = cast(PyObject, call.variant), cast(PyObject, call.arguments)
    operator.arguments, draft.frame_words = py.retain(arguments), call.words
    use_variant(draft, variant)
    state, given = dispatch.variant_state(variant), py.PyTuple_Size(arguments)
    for position in range(py.PyTuple_Size(converted) if infers else 0):
        mode = (state.reads >> position & 1) * READS | (state.writes >> position & 1) * WRITING
        holder = py.PyTuple_GetItem(arguments if position < given else converted, position)
        if mode and not drafts.add(draft, holder, mode):
            return False
    return True


@function
def has_future(runtime: Runtime, arguments: PyObject) -> bool:
    for position in range(py.PyTuple_Size(arguments)):
        if py.type_of(py.PyTuple_GetItem(arguments, position)) is runtime.future_type:
            return True
    return False


@function
def describe_callable(draft: Draft, callee: PyObject, arguments: PyObject, infers: bool) -> bool:
    runtime, operator = draft.scheduler.runtime, draft.operator
    if not py.PyCallable_Check(callee):
        return refusals.refuse(runtime, refusals.NOT_CALLABLE, callee)
    operator.origin.callee, operator.arguments = py.retain(callee), py.retain(arguments)
    operator.context = contexts.snapshot(draft.scheduler)
    if operator.context is None:
        return False
    for position in range(py.PyTuple_Size(arguments)):
        argument = py.PyTuple_GetItem(arguments, position)
        if py.type_of(argument) is runtime.known.array_type:
            if infers and not drafts.add(draft, argument, _GUESSED):
                return False
        elif not is_plain(runtime, argument):
            return unwrap(draft, arguments, infers)
    return True


@function
def is_plain(runtime: Runtime, argument: PyObject) -> bool:
    """Whether its type is a common one that cannot stand for an array."""
    known, type_ = runtime.known, py.type_of(argument)
    return (
        type_ is known.int_type
        or type_ is known.float_type
        or type_ is known.bool_type
        or type_ is known.dict_type
        or type_ is runtime.str_type
        or type_ is runtime.list_type
        or type_ is runtime.tuple_type
        or argument is known.none
    )


@function
def unwrap(draft: Draft, arguments: PyObject, infers: bool) -> bool:
    found = py.call(draft.scheduler.runtime.unwrap, arguments)
    if found is None:
        return False
    arrays, results = py.PyTuple_GetItem(found, 1), py.PyTuple_GetItem(found, 2)
    draft.operator.converted = py.retain(py.PyTuple_GetItem(found, 0))
    if py.PyTuple_Size(results) != 0:
        draft.operator.entry = draft.scheduler.runtime.with_results
    added = drafts.add_vars(draft, results, READS)
    added = added and (not infers or drafts.add_listed(draft, arrays, _GUESSED))
    py.Py_DecRef(found)
    return added
