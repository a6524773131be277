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
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.dispatch import BoundState, Invocation
from weftline.jit.lowlevel import stack, stack_array, u8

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
    operator.kind, operator.entry = KERNEL, state.entry
    if state.is_parallel:
        forced = stack_array(Maybe, 1)
        py.PyContextVar_Get(draft.scheduler.runtime.forced_tuning, None, forced)
        if forced[0] is not None:
            operator.tuning = u8(py.as_integer(forced[0]))
            py.Py_DecRef(forced[0])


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
    if bound.attachment is None and not py.succeeded(py.call(runtime.attach_variables, callee)):
        return False
    reads, writes = (
        py.PyTuple_GetItem(cast(PyObject, bound.attachment), 0),
        py.PyTuple_GetItem(cast(PyObject, bound.attachment), 1),
    )
    return drafts.add_vars(draft, reads, READS) and drafts.add_vars(draft, writes, WRITING)


@function
def describe_kernel(draft: Draft, kernel: PyObject, arguments: PyObject, infers: bool) -> bool:
    call, operator = stack(Invocation), draft.operator
    call.frame = draft.frame
    prepared = dispatch.prepare(draft.scheduler.runtime.known, kernel, arguments, call)
    operator.origin.callee, operator.converted = call.variant, call.arguments
    if not prepared:
        return False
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
    pair = py.call(draft.scheduler.runtime.unwrap, arguments)
    if pair is None:
        return False
    draft.operator.converted = py.retain(py.PyTuple_GetItem(pair, 0))
    added = not infers or drafts.add_each(draft, py.PyTuple_GetItem(pair, 1), _GUESSED)
    py.Py_DecRef(pair)
    return added
