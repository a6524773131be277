"""A snapshot of the unfinished operators, from which Python explains them and finds deadlocks."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import arena, operators, sync
from weftline.engine.core.arena import Walk
from weftline.engine.core.state import WAITER, Operator, Scheduler
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Inline, Pointer, Struct, i64, stack


class Row(Struct):
    """All words, so that Python can read a table of them as an array."""

    sequence: i64
    epoch: i64
    kind: i64
    stage: i64
    owner: i64  # These two are addresses, and only to be compared.
    group: i64  # Of a promise.
    offset: i64
    first_object: i64  # Its callee, name, device and code, and then its Vars.
    first_mode: i64
    request_count: i64


class Census(Struct):
    rows: Pointer[Inline[Row]]
    modes: Pointer[i64]
    row_capacity: i64
    mode_capacity: i64
    row_count: i64  # If either count exceeds its capacity, the rest is to be ignored.
    mode_count: i64


ORIGIN_OBJECTS = 4


@function
def take(scheduler: Scheduler, census: Census, objects: PyObject) -> None:
    """`objects` is an empty list. An exception is set if memory ran out."""
    walk = stack(Walk)
    census.row_count = census.mode_count = 0
    sync.acquire(scheduler.admission.lock)
    while True:
        operator = arena.next_unended(scheduler.admission.arena, walk)
        if operator is None:
            break
        if operator.kind != WAITER:
            has_room = census.mode_count + operator.request_count <= census.mode_capacity
            if has_room and census.row_count < census.row_capacity:
                enter(census, operator, objects, scheduler.runtime.known.none)
            census.row_count += 1
            census.mode_count += operator.request_count
    sync.release(scheduler.admission.lock)


@function
def enter(census: Census, operator: Operator, objects: PyObject, none: PyObject) -> None:
    row, origin = census.rows[census.row_count], operator.origin
    row.sequence, row.epoch, row.kind = operator.sequence, operator.epoch_number, operator.kind
    row.stage, row.owner = operator.stage.load("relaxed"), cast(i64, operator.owner)
    row.group = 0 if operator.owner is None else cast(i64, operator.owner.group)
    row.offset, row.request_count = origin.offset, operator.request_count
    row.first_mode = census.mode_count
    row.first_object = census.mode_count + ORIGIN_OBJECTS * census.row_count
    keep(objects, origin.callee, none)
    keep(objects, origin.name, none)
    keep(objects, origin.device, none)
    keep(objects, origin.code, none)
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        census.modes[row.first_mode + position] = request.mode
        keep(objects, py.carrier_of(request.variable), none)


@function
def keep(objects: PyObject, found: Maybe, none: PyObject) -> None:
    py.PyList_Append(objects, found or none)  # That runs no Python code, as the lock requires.
