"""An operator while it is being put together, and the variables that it names.

Everything that can go wrong or run Python code happens to a draft, before any lock is taken. A
function here that gives False has set an exception.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import references, views
from weftline.engine.core.state import READS, Operator, Scheduler, Variable
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Inline, Pointer, Struct, i64, prefetch, sizeof

MENTIONS_ON_STACK = 16


class Mention(Struct):
    variable: Variable  # Keeps its `Var` alive.
    mode: i64


class Draft(Struct):
    scheduler: Scheduler
    operator: Inline[Operator]
    mentions: Pointer[Inline[Mention]]
    count: i64
    capacity: i64
    frame: Pointer[i64]  # Copied behind the operator's requests.
    frame_words: i64
    deletes: bool
    has_host_arrays: bool  # These two are a kernel's.
    home: Maybe  # The GPU that it is for, borrowed.
    reads: Maybe  # As a list or tuple. `check` finds the arrays in it.
    probe: Maybe
    title: Maybe  # If it is to be journaled.


@function
def begin(draft: Draft, scheduler: Scheduler, mentions: Pointer[Inline[Mention]]) -> None:
    draft.scheduler, draft.mentions, draft.capacity = scheduler, mentions, MENTIONS_ON_STACK


@function
def end(draft: Draft, admitted: bool) -> None:
    """An operator that was admitted has taken the draft's references."""
    if not admitted:
        references.drop_all(draft.operator)
        for position in range(draft.count):
            py.Py_DecRef(py.carrier_of(draft.mentions[position].variable))
    references.drop(draft.reads)
    references.drop(draft.probe)
    references.drop(draft.title)
    if draft.capacity > MENTIONS_ON_STACK:
        py.free(draft.mentions)


@function
def add_var(draft: Draft, var: PyObject, mode: i64) -> bool:
    if draft.count == draft.capacity and not grow(draft):
        return False
    mention = draft.mentions[draft.count]
    mention.variable, mention.mode = cast(Variable, py.payload_of(py.retain(var))), mode
    prefetch(mention.variable.lock)  # A worker may have it, and admission will need it.
    draft.count += 1
    return True


@function
def grow(draft: Draft) -> bool:
    larger = py.malloc(4 * draft.capacity * sizeof(Mention))
    if larger is None:
        py.PyErr_NoMemory()
        return False
    py.memcpy(larger, draft.mentions, draft.count * sizeof(Mention))
    if draft.capacity > MENTIONS_ON_STACK:
        py.free(draft.mentions)
    draft.mentions, draft.capacity = cast(Pointer[Inline[Mention]], larger), 4 * draft.capacity
    return True


@function
def add_vars(draft: Draft, variables: PyObject, mode: i64) -> bool:
    """From a tuple that is known to hold only Vars."""
    for position in range(py.PyTuple_Size(variables)):
        if not add_var(draft, py.PyTuple_GetItem(variables, position), mode):
            return False
    return True


@function
def add_result(draft: Draft, variables: Maybe, mode: i64) -> bool:
    """From what a callback gave: a new reference to a tuple of Vars, or an exception."""
    added = variables is not None and add_vars(draft, variables, mode)
    py.Py_DecRef(variables)
    return added


@function
def add(draft: Draft, holder: PyObject, mode: i64) -> bool:
    """From anything that `vars_of` takes."""
    runtime, type_ = draft.scheduler.runtime, py.type_of(holder)
    if type_ is runtime.var_type:
        return add_var(draft, holder, mode)
    if type_ is runtime.known.array_type:
        variables = views.known_variables(runtime, holder)
        if variables is not None:
            return add_result(draft, variables, mode)
    return add_result(draft, py.call(runtime.vars_of, holder), mode)


@function
def add_each(draft: Draft, holders: Maybe, mode: i64) -> bool:
    """From the `reads` or `writes` of a push."""
    runtime = draft.scheduler.runtime
    if holders is None or holders is runtime.known.none:
        return True
    type_ = py.type_of(holders)
    if type_ is runtime.var_type:
        return add_var(draft, holders, mode)
    if type_ is not runtime.list_type and type_ is not runtime.tuple_type:
        listed = py.call(runtime.holders_in, holders)
        added = listed is not None and add_listed(draft, listed, mode)
        py.Py_DecRef(listed)
        return added
    return add_listed(draft, holders, mode)


@function
def add_listed(draft: Draft, holders: PyObject, mode: i64) -> bool:
    if mode == READS and draft.reads is None:
        draft.reads = py.retain(holders)
    for position in range(py.PySequence_Size(holders)):
        holder = py.PySequence_GetItem(holders, position)
        added = holder is not None and add(draft, holder, mode)
        py.Py_DecRef(holder)
        if not added:
            return False
    return True


@function
def replace_by_parts(draft: Draft, position: i64) -> bool:
    """For a mention of a variable that is SPLIT. The parts go at the end."""
    whole, mode = py.carrier_of(draft.mentions[position].variable), draft.mentions[position].mode
    draft.count -= 1
    for later in range(position, draft.count):
        py.memcpy(draft.mentions[later], draft.mentions[later + 1], sizeof(Mention))
    added = add_result(draft, py.call(draft.scheduler.runtime.parts_of, whole), mode)
    py.Py_DecRef(whole)
    return added
