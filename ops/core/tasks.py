"""A task's life on a worker, and its end. Every kernel is `begin(task)`, its loops, `end(task)`."""

from __future__ import annotations

from typing import cast

from weftline.engine import EngineError
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import i64, prefetch, sizeof
from weftline.jit.types import CACHE_LINE
from weftline.ops.core import blocks
from weftline.ops.core.state import HINT_DISTANCE, OWN_SLOTS, Bytes, Task

NOT_REPLAYED = "an array has no value: it was made in a capture that has not been replayed"
_OPENED, _NO_MEMORY, _NOT_REPLAYED = range(3)


@function
def begin(task: Task) -> object:
    """Gives the plan's settings. From here on every slot has its `data`."""
    outcome = task.plan.runtime.open_task(task)
    if outcome == _NO_MEMORY:
        raise MemoryError("there is not enough memory for this operator's arrays")
    if outcome == _NOT_REPLAYED:
        raise EngineError(NOT_REPLAYED)
    return task.plan.settings


@function
def end(task: Task) -> None:
    task.plan.runtime.close_task(task)


@function
def open_task(task: Task) -> i64:
    """The result comes last, so that it counts as replayed only if its inputs do."""
    for position in range(task.count - 1, -1, -1):
        slot = task.slots[position]
        if slot.data is None and slot.block is not None:
            fills_it = position == 0 and task.plan.nbytes == slot.block.nbytes
            if slot.block.awaits_replay.load("relaxed"):
                if not fills_it:
                    return _NOT_REPLAYED
                slot.block.awaits_replay.store(0, "relaxed")
            memory = blocks.memory_of(slot.block)
            if memory is None:
                return _NO_MEMORY
            slot.data = memory + slot.word
    return _OPENED


@function
def close_task(task: Task) -> None:
    for position in range(task.count if task.runs_once else 0):
        slot = task.slots[position]
        if slot.lets_go_early:
            blocks.let_go(slot.block)
            slot.block = None


@function
def leave_hint(task: Task) -> None:
    """Tasks are freed latest first. A worker had their lines last, so each prefetches another's."""
    recent = task.plan.recent
    task.earlier = recent[0].load("relaxed")
    for position in range(1, HINT_DISTANCE):
        recent[position - 1].store(recent[position].load("relaxed"), "relaxed")
    recent[HINT_DISTANCE - 1].store(cast(Bytes, py.carrier_of(task)), "relaxed")


@function
def deallocate(carrier: PyObject) -> None:
    """This also covers a task that failed or never ran."""
    task = cast(Task, py.payload_of(carrier))
    for offset in range(0, sizeof(Task) + CACHE_LINE, CACHE_LINE):
        prefetch(task.earlier + offset)
    for position in range(task.count):
        blocks.let_go(task.slots[position].block)
    if task.count > OWN_SLOTS:
        py.free(task.slots)
    py.Py_DecRef(task.reads)
    py.Py_DecRef(task.writes)
    py.Py_DecRef(None if task.plan is None else py.carrier_of(task.plan))
    py.free_carrier(carrier)
