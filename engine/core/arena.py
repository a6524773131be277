"""Memory for operators: free lists by size, cut from slabs. The admission lock guards it."""

from __future__ import annotations

from typing import cast

from weftline.engine.core.state import (
    ENDED,
    LARGEST_POOLED,
    SIZE_STEP,
    Arena,
    Operator,
    Slab,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Pointer, Struct, i64, prefetch, sizeof, u8

SLAB_BYTES = 256 * 1024
_LOOK_AHEAD = 1024
_MOST_PREFETCHED = 512  # Of a block. More at once would only stall.


class Walk(Struct):
    """A place in a tour of the arena. All zeros is its start."""

    slab: Slab | None
    position: Pointer[u8]


@function
def allocate(arena: Arena, size: i64) -> Operator | None:
    """`size` is a multiple of SIZE_STEP."""
    if size > LARGEST_POOLED:
        slab = cast(Slab | None, py.aligned_alloc(SIZE_STEP, sizeof(Slab) + size))
        operator = None if slab is None else extend(add_slab(arena, slab), size)
    else:
        operator = arena.free[size // SIZE_STEP]
        if operator is None:
            operator = cut(arena, size)
        else:
            arena.free[size // SIZE_STEP] = operator.next
            # A worker wrote the next block last, so fetching it takes as long as a whole push.
            for offset in range(0, min(size, _MOST_PREFETCHED), SIZE_STEP):
                prefetch(cast(Pointer[u8], operator.next) + offset)
    arena.live += operator is not None
    return operator


@function
def cut(arena: Arena, size: i64) -> Operator | None:
    if arena.unused_bytes < size:
        slab = arena.spare
        if slab is None:
            slab = cast(Slab | None, py.aligned_alloc(SIZE_STEP, SLAB_BYTES))
            if slab is None:
                return None
            arena.slab_count += 1
        else:
            arena.spare = slab.next
        arena.newest, arena.unused_bytes = add_slab(arena, slab), SLAB_BYTES - sizeof(Slab)
    arena.unused_bytes -= size
    for offset in range(0, min(size, _MOST_PREFETCHED), SIZE_STEP):
        prefetch(arena.newest.end + _LOOK_AHEAD + offset)
    return extend(arena.newest, size)


@function
def add_slab(arena: Arena, slab: Slab) -> Slab:
    slab.next, slab.previous, slab.end = arena.slabs, None, start_of(slab)
    if arena.slabs is not None:
        arena.slabs.previous = slab
    arena.slabs = slab
    return slab


@function
def start_of(slab: Slab) -> Pointer[u8]:
    return cast(Pointer[u8], slab) + sizeof(Slab)


@function
def extend(slab: Slab, size: i64) -> Operator:
    slab.end += size
    return cast(Operator, slab.end + -size)


@function
def give_back(arena: Arena, operator: Operator) -> None:
    arena.live -= 1
    if operator.size <= LARGEST_POOLED:
        operator.next = arena.free[operator.size // SIZE_STEP]
        arena.free[operator.size // SIZE_STEP] = operator
        return
    slab = cast(Slab, cast(Pointer[u8], operator) + -sizeof(Slab))
    if slab.previous is None:
        arena.slabs = slab.next
    else:
        slab.previous.next = slab.next
    if slab.next is not None:
        slab.next.previous = slab.previous
    py.free(slab)


@function
def next_unended(arena: Arena, walk: Walk) -> Operator | None:
    """Each operator that has not ENDED, in no particular order, and then None.

    A list of them would cost every push. Only cancelling and explaining need this.
    """
    while True:
        if walk.slab is None or walk.position is walk.slab.end:
            slab = arena.slabs if walk.slab is None else walk.slab.next
            if slab is None:
                return None
            walk.slab, walk.position = slab, start_of(slab)
        operator = cast(Operator, walk.position)
        walk.position += operator.size
        if operator.stage.load("acquire") < ENDED:
            return operator


@function
def rewind(arena: Arena, allowed: i64) -> Slab | None:
    """Start an unused arena afresh, and give its slabs for the caller to free if it has too many.

    Free lists get scrambled, where fresh operators lie in the order that they will be wanted in.
    """
    if arena.live != 0 or arena.slab_count <= min(allowed, 1):
        return None
    spare, count = arena.spare, arena.slab_count
    while arena.slabs is not None:
        slab = arena.slabs
        arena.slabs, slab.next, spare = slab.next, spare, slab
    py.memset(arena, 0, sizeof(Arena))
    if count > allowed:
        return spare
    arena.spare, arena.slab_count = spare, count
    return None


@function
def free_slabs(slab: Slab | None) -> None:
    while slab is not None:
        done, slab = slab, slab.next
        py.free(done)
