"""A task's life on a worker, and its end. Every kernel is `begin(task)`, its loops, `end(task)`."""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.ops.core import blocks
from weftline.ops.core.state import OWN_SLOTS, Task


@function
def begin(task: Task) -> object:
    """Gives the plan's settings. From here on every slot has its `data`."""
    if not task.plan.runtime.open_task(task):
        raise MemoryError("there is not enough memory for this operator's arrays")
    return task.plan.settings


@function
def end(task: Task) -> None:
    task.plan.runtime.close_task(task)


@function
def open_task(task: Task) -> bool:
    for position in range(task.count):
        slot = task.slots[position]
        if slot.data is None and slot.block is not None:
            memory = blocks.memory_of(slot.block)
            if memory is None:
                return False
            slot.data = memory + slot.word
    return True


@function
def close_task(task: Task) -> None:
    for position in range(task.count if task.runs_once else 0):
        slot = task.slots[position]
        if slot.is_large:
            blocks.let_go(slot.block)
            slot.block = None


@function
def deallocate(carrier: PyObject) -> None:
    """This also covers a task that failed or never ran."""
    task = cast(Task, py.payload_of(carrier))
    for position in range(task.count):
        blocks.let_go(task.slots[position].block)
    if task.count > OWN_SLOTS:
        py.free(task.slots)
    py.Py_DecRef(task.reads)
    py.Py_DecRef(task.writes)
    py.Py_DecRef(None if task.plan is None else py.carrier_of(task.plan))
    py.free_carrier(carrier)
