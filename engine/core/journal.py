"""What the scheduler writes in the journal about operators, waits and memory.

Whether an operator is journaled is settled as it is pushed. It then stays so to its end, with all
that it pushes, so turning the journal off loses no work in flight.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import entries, operators, origins, sync
from weftline.engine.core.entries import Journal
from weftline.engine.core.state import READS, WRITES, Operator, Runtime
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.dispatch import BoundState
from weftline.jit.lowlevel import i64

WAIT, WAITALL, OWNER_WAIT = range(3)
_SEQUENCE_BITS = 40
_BEFORE_VARIABLES = 3  # Objects of a push's entry.


@function
def is_wanted(runtime: Runtime) -> bool:
    """Whether what the calling thread does now is journaled."""
    journal = runtime.journal
    return journal is not None and (journal.is_on or running_number(runtime) != 0)


@function
def number_of(operator: Operator) -> i64:
    """Unique in the process, and rising with each push to one engine."""
    return operator.queue.crew.scheduler.identity << _SEQUENCE_BITS | operator.sequence


@function
def running_number(runtime: Runtime) -> i64:
    """Of the journaled operator that the calling thread is running, or 0."""
    running = operators.innermost(runtime)
    return number_of(running.operator) if running and running.operator.is_journaled else 0


@function
def title_of(runtime: Runtime, operator: Operator) -> Maybe:
    """A name or a kernel's Variant. To keep the callee itself would keep its arguments alive."""
    origin = operator.origin
    callee = cast(PyObject, origin.callee)
    if origin.name is not None:
        return py.retain(origin.name)
    if operators.is_kernel(operator):
        if py.type_of(callee) is runtime.bound_type:
            callee = cast(PyObject, cast(BoundState, py.payload_of(callee)).variant)
        return py.retain(callee)
    name = py.PyObject_GetAttr(callee, runtime.module_name)
    if name is not None and py.type_of(name) is runtime.str_type:
        return name
    py.Py_DecRef(name)
    py.PyErr_Clear()
    return py.call(runtime.name_of, callee)


@function
def note_push(operator: Operator, title: PyObject) -> None:
    """Before it can run."""
    runtime = operator.queue.crew.scheduler.runtime
    journal, (reads, writes) = cast(Journal, runtime.journal), count_variables(operator)
    objects = _BEFORE_VARIABLES + reads + writes
    packed = operator.lane | operators.is_asynchronous(operator) << 2 | reads << 3
    packed |= i64(operator.origin.offset) << 32
    number, parent = number_of(operator), running_number(runtime)
    entry = entries.begin(journal, entries.PUSHED, number, packed, parent, 0, objects)
    if entry is not None:
        operator.is_journaled = True
        entries.keep(entry, 0, title)
        entries.keep(entry, 1, operator.origin.code)
        entries.keep(entry, 2, operator.origin.device)
        keep_variables(entry, operator, reads)
        entries.end(journal, entry)


@function
def count_variables(operator: Operator) -> tuple[i64, i64]:
    """Those that it reads, and those that it writes."""
    reads = writes = 0
    for position in range(operator.request_count):
        mode = operators.requests_of(operator)[position].mode
        reads, writes = reads + (mode & READS != 0), writes + (mode & WRITES != 0)
    return reads, writes


@function
def keep_variables(entry: entries.Entry, operator: Operator, reads: i64) -> None:
    next_read, next_write = _BEFORE_VARIABLES, _BEFORE_VARIABLES + reads
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        if request.mode & READS:
            entries.keep(entry, next_read, py.carrier_of(request.variable))
            next_read += 1
        if request.mode & WRITES:
            entries.keep(entry, next_write, py.carrier_of(request.variable))
            next_write += 1


@function
def note(operator: Operator | None, kind: i64, first: i64, second: i64, third: i64) -> None:
    if operator is not None and operator.is_journaled:
        journal = cast(Journal, operator.queue.crew.scheduler.runtime.journal)
        entries.note(journal, kind, number_of(operator), first, second, third)


@function
def start_wait(runtime: Runtime) -> i64:
    """The time, or 0 if the wait is not to be journaled."""
    if not is_wanted(runtime):
        return 0
    if origins.number_thread(runtime) == 0:
        py.PyErr_Clear()
    return sync.now()


@function
def end_wait(runtime: Runtime, started: i64, which: i64) -> None:
    if started != 0:
        journal = cast(Journal, runtime.journal)
        entries.note(journal, entries.WAITED, running_number(runtime), started, which, 0)


# A layer's compiled code calls these three for its blocks of memory.


@function
def note_claim(
    runtime: Runtime, block: i64, nbytes: i64, owner: PyObject, device: PyObject
) -> bool:
    """With the GIL. Only if this gives True are the other two to be called."""
    if not is_wanted(runtime):
        return False
    journal, scope = cast(Journal, runtime.journal), py.value_of(runtime.owner_scope)
    kind, running = entries.CLAIMED, running_number(runtime)
    return entries.note_objects(journal, kind, block, nbytes, running, owner, scope, device)


@function
def note_taken(runtime: Runtime, block: i64, nbytes: i64, is_reused: i64) -> None:
    entries.note(cast(Journal, runtime.journal), entries.TAKEN, block, nbytes, is_reused, 0)


@function
def note_freed(runtime: Runtime, block: i64) -> None:
    entries.note(cast(Journal, runtime.journal), entries.FREED, block, 0, 0, 0)
