"""The simulated heap, and what instrumented code calls around each access to memory.

Each thread allocates from a heap of its own, so addresses do not depend on the schedule. No address
is used twice, so any access to freed memory is caught.
"""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Pointer, i32, i64, sizeof, u8
from weftline.tools.explore.model import machine as m
from weftline.tools.explore.model import threads
from weftline.tools.explore.model.machine import GRANULE, Thread, the_machine


@function
def owner_of(address: object) -> Thread | None:
    machine = the_machine()
    number = (cast(i64, address) - cast(i64, machine.threads)) // sizeof(Thread)
    return machine.threads[number] if 0 <= number < machine.common.thread_count else None


@function
def is_live(thread: Thread, offset: i64) -> bool:
    granule = offset // GRANULE
    return 0 <= offset < m.HEAP_BYTES and thread.live[granule // 8] >> granule % 8 & 1 != 0


@function
def flip(thread: Thread, offset: i64) -> None:
    granule = offset // GRANULE
    thread.live[granule // 8] ^= u8(1 << granule % 8)


@function
def malloc(size: i64) -> object:
    thread = the_machine().running
    start = thread.heap_used + GRANULE  # The gap marks where one block ends and the next begins.
    end = start + size + -size % GRANULE
    if end > m.HEAP_BYTES:
        threads.stop(m.TOO_LARGE)
    py.memset(thread.heap + thread.heap_used, 0, end - thread.heap_used)
    for offset in range(start, end, GRANULE):
        flip(thread, offset)
    thread.heap_used = end
    return thread.heap + start


@function
def calloc(count: i64, size: i64) -> object:
    return malloc(count * size)


@function
def aligned_alloc(alignment: i64, size: i64) -> object:
    """The core aligns only to keep cache lines apart."""
    return malloc(size)


@function
def free(block: object) -> None:
    if block is None:
        return
    thread = owner_of(block)
    offset = 0 if thread is None else cast(i64, block) - cast(i64, thread.heap)
    if thread is None or not is_live(thread, offset) or is_live(thread, offset - 1):
        threads.stop(m.BAD_FREE)
        return
    while is_live(thread, offset):
        flip(thread, offset)
        py.memset(thread.heap + offset, 0, GRANULE)  # What it held must not tell states apart.
        offset += GRANULE


@function
def memcpy(target: object, source: object, size: i64) -> object:
    if size:
        touch(source, size, False)
        touch(target, size, True)
    return py.memcpy(target, source, size)


@function
def memset(target: object, byte: i32, size: i64) -> object:
    if size:
        touch(target, size, True)
    return py.memset(target, byte, size)


@function
def check(address: object, size: i64) -> None:
    """Stop unless the bytes are in a live block, or a live frame of some thread."""
    thread, is_valid = owner_of(address), False
    if thread is not None:
        offset = cast(i64, address) - cast(i64, thread.heap)
        floor = the_machine().floor if thread is the_machine().running else thread.floor
        on_stack = floor <= cast(i64, address) <= cast(i64, thread.context) - size
        is_valid = on_stack or (is_live(thread, offset) and is_live(thread, offset + size - 1))
    if not is_valid:
        threads.stop(m.BAD_ACCESS)


@function
def touch(address: object, size: i64, writes: bool) -> None:
    """A plain access.

    It is a scheduling point only if it is the first since this thread released something. That is
    enough to expose code which hands memory over and then goes on using it.
    """
    machine = the_machine()
    machine.fuel -= 1
    if machine.fuel == 0:
        threads.stop(m.ENDLESS_STEP)
    is_own_stack = machine.floor <= cast(i64, address) < cast(i64, machine.running.context)
    if not is_own_stack:
        if machine.running.has_published:
            threads.interleave()
        check(address, size)
        if writes:
            machine.common.spinners = 0


@function
def note_place(site: i64, floor: i64) -> None:
    machine = the_machine()
    machine.site, machine.floor = site, floor


@function
def before_plain(site: i64, floor: i64, address: object, size: i64, writes: bool) -> None:
    note_place(site, floor)
    touch(address, size, writes)


@function
def before_atomic(site: i64, floor: i64, address: object, size: i64) -> None:
    note_place(site, floor)
    threads.interleave()
    check(address, size)
    the_machine().overwritten = word_around(address)


@function
def after_atomic(address: object, releases: bool) -> None:
    machine = the_machine()
    if word_around(address) != machine.overwritten:
        machine.common.spinners = 0
        machine.running.has_published = releases


@function
def before_call(site: i64, floor: i64, target: object) -> None:
    note_place(site, floor)
    if target is None or owner_of(target) is not None:
        threads.stop(m.BAD_CALL)


@function
def word_around(address: object) -> i64:
    return cast(Pointer[i64], cast(i64, address) & -8)[0]
