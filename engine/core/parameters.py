"""Reading the arguments of a push into a draft.

A function here that gives False has set an exception.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import callees, drafts, refusals
from weftline.engine.core.drafts import Draft
from weftline.engine.core.state import PUSH_PARAMETERS, READS, Runtime
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, Struct, i32, i64, stack_array

MOST_NBYTES = 2**48  # So that no sum of them overflows.
_POSITIONAL = 3


class Parameters(Struct):
    """In the order of the signature. Borrowed, and None where the caller gave nothing."""

    fn: Maybe
    reads: Maybe
    writes: Maybe
    args: Maybe
    device: Maybe
    lane: Maybe
    priority: Maybe
    name: Maybe
    always: Maybe
    infer: Maybe
    nbytes: Maybe


@function
def read(draft: Draft, given: Parameters) -> bool:
    """All but the device and the lane."""
    return (
        read_options(draft, given)
        and (given.nbytes is None or read_nbytes(draft, given.nbytes))
        and drafts.add_each(draft, given.reads, READS)
        and drafts.add_each(draft, given.writes, callees.WRITING)
        and read_callee(draft, given)
    )


@function
def parse(
    runtime: Runtime, passed: Pointer[Maybe], count: i64, keywords: Maybe, given: Parameters
) -> bool:
    if count > _POSITIONAL:
        return refusals.refuse(runtime, refusals.BAD_CALL, None)
    slots = cast(Pointer[Maybe], given)
    for position in range(count):
        slots[position] = passed[position]
    if keywords is not None:
        for offset in range(py.PyTuple_Size(keywords)):
            keyword = py.PyTuple_GetItem(keywords, offset)
            position = position_of(runtime, keyword)
            if position < 0:
                return refusals.refuse(runtime, refusals.BAD_KEYWORD, keyword)
            if slots[position] is not None:
                return refusals.refuse(runtime, refusals.REPEATED_KEYWORD, keyword)
            slots[position] = passed[count + offset]
    return given.fn is not None or refusals.refuse(runtime, refusals.BAD_CALL, None)


@function
def position_of(runtime: Runtime, keyword: PyObject) -> i64:
    """Or -1. A keyword that is written in a call is interned, so it needs no hashing."""
    for position in range(PUSH_PARAMETERS):
        if runtime.interned_keywords[position] is keyword:
            return position
    found = py.look_up(runtime.keywords, keyword)
    return -1 if found is None else py.as_integer(found)


@function
def read_options(draft: Draft, given: Parameters) -> bool:
    runtime, operator = draft.scheduler.runtime, draft.operator
    if given.priority is not None:
        overflow = stack_array(i32, 1)
        priority = py.PyLong_AsLongLongAndOverflow(given.priority, overflow)
        operator.priority = i32(priority)
        if priority == -1 and py.PyErr_Occurred():
            return refusals.refuse(runtime, refusals.BAD_PRIORITY, given.priority)
        if operator.priority != priority or overflow[0]:
            return refusals.refuse(runtime, refusals.HUGE_PRIORITY, given.priority)
    if given.name is not None and given.name is not runtime.known.none:
        if not py.is_instance(given.name, runtime.str_type):
            return refusals.refuse(runtime, refusals.BAD_NAME, given.name)
        operator.origin.name = py.retain(given.name)
    always = 0 if given.always is None else py.PyObject_IsTrue(given.always)
    operator.runs_always = always > 0
    return always >= 0


@function
def read_nbytes(draft: Draft, nbytes: PyObject) -> bool:
    draft.operator.nbytes = py.PyLong_AsLongLongAndOverflow(nbytes, stack_array(i32, 1))
    if 0 <= draft.operator.nbytes <= MOST_NBYTES:
        return True
    reason = refusals.BAD_NBYTES if py.PyErr_Occurred() else refusals.WRONG_NBYTES
    return refusals.refuse(draft.scheduler.runtime, reason, nbytes)


@function
def read_callee(draft: Draft, given: Parameters) -> bool:
    runtime, callee = draft.scheduler.runtime, cast(PyObject, given.fn)
    infers = 1 if given.infer is None else py.PyObject_IsTrue(given.infer)
    if infers < 0:
        return False
    args = given.args
    if args is None:
        return callees.describe(draft, callee, runtime.empty_tuple, infers > 0)
    if not (py.is_instance(args, runtime.tuple_type) or py.is_instance(args, runtime.list_type)):
        return refusals.refuse(runtime, refusals.BAD_ARGS, args)
    arguments = py.PySequence_Tuple(args)
    described = arguments is not None and callees.describe(draft, callee, arguments, infers > 0)
    py.Py_DecRef(arguments)
    return described
