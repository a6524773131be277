"""A kernel that runs other kernels one after another, on parts of its own task's arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from weftline.engine import EngineError
from weftline.jit import memory
from weftline.jit.abi import Context, Entry, run_serially
from weftline.jit.lowlevel import Inline, Pointer, Struct, fixed_kernel, i64, stack, stack_array
from weftline.ops import compiled
from weftline.ops.core.state import MOST_OPERANDS, Bytes, Plan, Slot, Task
from weftline.ops.core.tasks import begin, end
from weftline.ops.steps import settings_of

NUMBER = -1


class Place(Struct):
    slot: i64  # Of the whole task, or NUMBER.
    word: i64  # An offset from that slot's data, or the number's bits.


class Part(Struct):
    entry: Entry
    plan: Plan
    places: Pointer[Inline[Place]]  # One for each slot of its task.


class Series(Struct):
    count: i64
    parts: Pointer[Inline[Part]]


@fixed_kernel
def run_series(whole: Task) -> None:
    series, task, context = cast(Series, begin(whole)), stack(Task), stack(Context)
    frame, task.slots = stack_array(i64, 1), stack_array(Inline[Slot], MOST_OPERANDS)
    frame[0] = cast(i64, task)
    context.runner = run_serially
    for number in range(series.count):
        part = series.parts[number]
        task.plan, task.count = part.plan, 1 + part.plan.inputs
        for position in range(task.count):
            place, slot = part.places[position], task.slots[position]
            slot.word, slot.data = place.word, cast(Bytes, slot)
            if place.slot != NUMBER:
                slot.data = whole.slots[place.slot].data + place.word
        if part.entry(frame, context) != 0:
            raise EngineError("one of the operators in this graph failed")
    end(whole)


class Member(NamedTuple):
    plan: object  # What a kernel's step is bound to.
    places: Sequence[tuple[int, int]]


def settings_for(members: Sequence[Member]) -> Any:
    """A `Series`. This compiles the members' kernels."""
    parts, held = memory.allocate_array(Part, len(members)), []
    for part, (owner, places) in zip(parts, members, strict=True):
        plan, laid_out = memory.payload(Plan, owner), memory.allocate_array(Place, len(places))
        for target, place in zip(laid_out, places, strict=True):
            target.slot, target.word = place
        part.entry, code = compiled.entry_of(memory.object_at(plan.kernel))
        part.plan, part.places = ctypes.addressof(plan), ctypes.addressof(laid_out)
        held.append((owner, laid_out, code))
    series = settings_of(Series, count=len(members), parts=ctypes.addressof(parts))
    series.keeps_alive = parts, held
    return series
