"""Saving and restoring the machine's state, and remembering which states have been seen."""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Pointer, Struct, i64, sizeof, u8, u64
from weftline.tools.explore.model.machine import Common, Thread, the_machine

# SplitMix64's constants.
_STRIDE, _FIRST_MIX, _SECOND_MIX = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


class Span(Struct):
    """The bytes of one thread that are in use. In a snapshot, they follow this."""

    start: Pointer[u8]
    size: i64


class Entry(Struct):
    fingerprint: u64  # 0 if the entry is vacant.
    preemptions: i64  # The most that were left on any visit.


class Table(Struct):
    entries: Pointer[Inline[Entry]]
    capacity: i64  # A power of two. Python keeps it well above `count`.
    count: i64


@function
def size_in_use(thread: Thread) -> i64:
    return cast(i64, thread.heap) + thread.heap_used - thread.context.stack_pointer


@function
def save(snapshot: Pointer[u8]) -> Pointer[u8]:
    """Gives where it ends."""
    machine = the_machine()
    py.memcpy(snapshot, machine.common, sizeof(Common))
    snapshot += sizeof(Common)
    for number in range(machine.common.thread_count):
        thread, span = machine.threads[number], cast(Span, snapshot)
        span.start, span.size = cast(Pointer[u8], thread.context.stack_pointer), size_in_use(thread)
        py.memcpy(snapshot + sizeof(Span), span.start, span.size)
        snapshot += sizeof(Span) + span.size
    return snapshot


@function
def restore(snapshot: Pointer[u8]) -> None:
    machine = the_machine()
    py.memcpy(machine.common, snapshot, sizeof(Common))
    snapshot += sizeof(Common)
    for _ in range(machine.common.thread_count):
        span = cast(Span, snapshot)
        py.memcpy(span.start, snapshot + sizeof(Span), span.size)
        snapshot += sizeof(Span) + span.size


@function
def mix(word: u64) -> u64:
    word = (word ^ word >> u64(30)) * u64(_FIRST_MIX)
    word = (word ^ word >> u64(27)) * u64(_SECOND_MIX)
    return word ^ word >> u64(31)


@function
def digest(start: object, size: i64) -> u64:
    """A sum over the words that are not zero, each mixed with its address."""
    words, total = cast(Pointer[u64], start), u64(0)
    for position in range(size // 8):
        if words[position]:
            total += mix(words[position] + cast(u64, words + position) * u64(_STRIDE))
    return total


@function
def fingerprint(extra: i64) -> u64:
    machine = the_machine()
    total = mix(u64(extra)) + digest(machine.common, sizeof(Common))
    for number in range(machine.common.thread_count):
        thread = machine.threads[number]
        total += digest(cast(object, thread.context.stack_pointer), size_in_use(thread))
    return max(total, u64(1))


@function
def visit(table: Table, state: u64, preemptions: i64) -> bool:
    """Gives whether the state is new, or now has more preemptions left than it ever had."""
    position = i64(state) & table.capacity - 1
    while table.entries[position].fingerprint != 0 and table.entries[position].fingerprint != state:
        position = position + 1 & table.capacity - 1
    entry = table.entries[position]
    if entry.fingerprint == 0:
        table.count += 1
    elif entry.preemptions >= preemptions:
        return False
    entry.fingerprint, entry.preemptions = state, preemptions
    return True


@function
def move_to(table: Table, entries: Pointer[Inline[Entry]], capacity: i64) -> None:
    old, old_capacity = table.entries, table.capacity
    table.entries, table.capacity, table.count = entries, capacity, 0
    for position in range(old_capacity):
        if old[position].fingerprint != 0:
            visit(table, old[position].fingerprint, old[position].preemptions)
