"""Memory for operators: free lists by size, cut from slabs. The admission lock guards it."""

from __future__ import annotations

from typing import cast

from weftline.engine.core.state import LARGEST_POOLED, SIZE_STEP, Arena, Operator, Slab
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Pointer, i64, prefetch, sizeof, u8

SLAB_BYTES = 256 * 1024


@function
def allocate(arena: Arena, size: i64) -> Operator | None:
    """`size` is a multiple of SIZE_STEP."""
    if size > LARGEST_POOLED:
        operator = cast(Operator | None, py.malloc(size))
    else:
        operator = arena.free[size // SIZE_STEP]
        if operator is None:
            operator = cut(arena, size)
        else:
            arena.free[size // SIZE_STEP] = operator.next
            # A worker wrote the next block last, so fetching it takes as long as a whole push.
            for offset in range(0, size + 63, 64):
                prefetch(cast(Pointer[u8], operator.next) + offset)
    arena.live += operator is not None
    return operator


@function
def cut(arena: Arena, size: i64) -> Operator | None:
    if arena.unused_bytes < size:
        slab = cast(Slab | None, py.malloc(SLAB_BYTES))
        if slab is None:
            return None
        slab.next, arena.slabs = arena.slabs, slab
        arena.slab_count += 1
        arena.unused = cast(Pointer[u8], slab) + SIZE_STEP
        arena.unused_bytes = SLAB_BYTES - SIZE_STEP
    operator = cast(Operator, arena.unused)
    arena.unused += size
    arena.unused_bytes -= size
    return operator


@function
def give_back(arena: Arena, operator: Operator) -> None:
    arena.live -= 1
    if operator.size > LARGEST_POOLED:
        py.free(operator)
    else:
        operator.next = arena.free[operator.size // SIZE_STEP]
        arena.free[operator.size // SIZE_STEP] = operator


@function
def take_slabs(arena: Arena, allowed: i64) -> Slab | None:
    """Empty an arena that is unused and has more slabs than allowed. The caller frees them."""
    if arena.live != 0 or arena.slab_count <= allowed:
        return None
    slabs = arena.slabs
    py.memset(arena, 0, sizeof(Arena))
    return slabs


@function
def free_slabs(slab: Slab | None) -> None:
    while slab is not None:
        done, slab = slab, slab.next
        py.free(done)
