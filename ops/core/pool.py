"""A device's memory: a stack of spare blocks for each size, with the system's allocator behind it.

The block given back last is taken first, since it is the likeliest to be in a cache. Spare memory
is never touched, so it stays in the cache of the worker that wrote it. None of this needs the GIL,
or sets an exception. A GPU's memory comes back only once the card is done with it, so any stream
may take it next.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import mmap
from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Pointer, extern, i32, i64, leading_zeros, sizeof, stack_array
from weftline.ops.core.state import SIZE_CLASSES, Block, Bytes, Pool

ALIGNMENT = 64
_HUGE_PAGE = 2**21
_USE_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", 0)  # Only Linux has it.


@extern
def madvise(start: object, length: i64, advice: i32) -> i32: ...


@function
def size_class(nbytes: i64) -> tuple[i64, i64]:
    """Its number and its size. There are four to each power of two."""
    last = max(nbytes, 1) - 1
    shift = 61 - leading_zeros(last | 4 * ALIGNMENT)
    return 4 * (shift - 6) + (last >> shift), (last >> shift) + 1 << shift


@function
def take_spare(pool: Pool, nbytes: i64) -> Block | None:
    """Of its fields only `data` is still valid."""
    number, size = size_class(nbytes)
    lock(pool)
    spare = pool.spares[number]
    if spare is not None:
        pool.spares[number] = spare.next
        pool.spare_bytes -= size
        pool.used_bytes += size
    unlock(pool)
    return spare


@function
def take_new(pool: Pool, nbytes: i64) -> Bytes | None:
    _, size = size_class(nbytes)
    memory = allocate(pool, size)
    if memory is None:
        empty_all(pool)
        memory = allocate(pool, size)
    if memory is not None:
        count_used(pool, size)
    return memory


@function
def discard(pool: Pool, memory: Bytes, nbytes: i64) -> None:
    """Return what was taken straight to the system."""
    _, size = size_class(nbytes)
    free(pool, memory)
    count_used(pool, -size)


@function
def count_used(pool: Pool, change: i64) -> None:
    lock(pool)
    pool.used_bytes += change
    unlock(pool)


@function
def free(pool: Pool, memory: Bytes) -> None:
    if pool.gpu is None:
        py.free(memory)
    else:
        pool.gpu.free(pool.gpu, memory)


@function
def allocate(pool: Pool, size: i64) -> Bytes | None:
    if pool.gpu is not None:
        return pool.gpu.allocate(pool.gpu, size)
    if size < 2 * _HUGE_PAGE or not _USE_HUGE_PAGES:
        return cast(Bytes | None, py.aligned_alloc(ALIGNMENT, size))
    memory = py.aligned_alloc(_HUGE_PAGE, size + -size % _HUGE_PAGE)
    if memory is not None:
        madvise(memory, size, _USE_HUGE_PAGES)
    return cast(Bytes | None, memory)


@function
def give_back(pool: Pool, block: Block) -> None:
    """A full pool is emptied, so that sizes which a program has stopped using do not linger."""
    number, size = size_class(block.nbytes)
    if size > pool.most_spare_bytes:
        discard(pool, cast(Bytes, block.data.load("relaxed")), block.nbytes)
        py.free(block)
        return
    lock(pool)
    while pool.spare_bytes + size > pool.most_spare_bytes:
        unlock(pool)
        empty(pool)
        lock(pool)
    block.next, pool.spares[number] = pool.spares[number], block
    pool.used_bytes -= size
    pool.spare_bytes += size
    unlock(pool)


@function
def empty(pool: Pool) -> None:
    spares = cast(Pointer[Block | None], stack_array(object, SIZE_CLASSES))
    lock(pool)
    py.memcpy(spares, pool.spares, SIZE_CLASSES * sizeof(object))
    py.memset(pool.spares, 0, SIZE_CLASSES * sizeof(object))
    pool.spare_bytes = 0
    unlock(pool)
    for number in range(SIZE_CLASSES):
        spare = spares[number]
        while spare is not None:
            done, spare = spare, spare.next
            free(pool, cast(Bytes, done.data.load("relaxed")))
            py.free(done)


@function
def empty_all(pool: Pool) -> None:
    if pool.gpu is not None:  # What is in flight may be about to give memory back.
        pool.gpu.catch_up(pool.gpu)
    other = pool.sibling
    while other is not pool:
        empty(other)
        other = other.sibling
    empty(pool)


@function
def lock(pool: Pool) -> None:
    while pool.is_locked.exchange(1, "acquire"):
        py.sched_yield()


@function
def unlock(pool: Pool) -> None:
    pool.is_locked.store(0, "release")
