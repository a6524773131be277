"""A block has memory from its first use until its last user lets go.

A large block gets memory only when a kernel that uses it starts, and a kernel lets go of it as it
ends. So however far the caller runs ahead, what is only queued takes no memory, and a loop reuses
what is still in the cache. Where little memory is at stake the pusher lets go instead, which keeps
the block's count on one core. None of this needs the GIL, or sets an exception.
"""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import i64, sizeof, u8
from weftline.ops.core import pool as pools
from weftline.ops.core.state import Block, Bytes, Notebook, Pool

_LARGEST_AT_ONCE = 512  # Up to this size, a block has its memory from the start.
_LARGEST_TO_LINGER = 2**17


@function
def create(pool: Pool | None, nbytes: i64, data: Bytes | None) -> Block | None:
    is_at_once = pool is not None and pool.gpu is None and nbytes <= _LARGEST_AT_ONCE
    spare = pools.take_spare(cast(Pool, pool), nbytes) if is_at_once else None
    block = spare or cast(Block | None, py.malloc(sizeof(Block)))
    if block is None:
        return None
    if spare is None:
        data = pools.take_new(cast(Pool, pool), nbytes) if is_at_once else data
        block.data.store(data, "relaxed")
    block.pool, block.nbytes = pool, nbytes
    block.was_spare.store(u8(spare is not None), "relaxed")
    block.is_journaled.store(0, "relaxed")
    block.is_uncounted.store(0, "relaxed")
    block.awaits_replay.store(0, "relaxed")
    block.users.store(1, "relaxed")
    return block


@function
def is_worth_hurrying(block: Block, has_memory: bool) -> bool:
    """Whether a task that is being pushed should let go of it on the worker."""
    return block.pool is not None and (block.nbytes > _LARGEST_TO_LINGER or not has_memory)


@function
def memory_of(block: Block) -> Bytes | None:
    """Gives None if there is none to be had. Two readers may be the first to ask."""
    if block.data.load("acquire") is None and block.pool is not None:
        memory = take(block, block.pool)
        if memory is not None and not block.data.compare_exchange(None, memory, "seq_cst"):
            pools.discard(block.pool, memory, block.nbytes)
        elif memory is not None and block.is_journaled.load("seq_cst"):
            note_taken(block, block.pool.notebook)
    return block.data.load("acquire")


@function
def take(block: Block, pool: Pool) -> Bytes | None:
    spare = pools.take_spare(pool, block.nbytes)
    block.was_spare.store(u8(spare is not None), "relaxed")
    if spare is None:
        return pools.take_new(pool, block.nbytes)
    memory = spare.data.load("relaxed")
    py.free(spare)
    return memory


@function
def claim(block: Block, owner: PyObject) -> None:
    """Tell the journal, if it is on, whose it is. This alone needs the GIL."""
    pool = block.pool
    if pool is None:
        return
    book = pool.notebook
    if book.claim(book.engine, cast(i64, block), block.nbytes, owner, pool.device):
        # `memory_of` does these two in the other order, so at least one of them notes the memory.
        block.is_journaled.store(1, "seq_cst")
        if block.data.load("seq_cst") is not None:
            note_taken(block, book)


@function
def note_taken(block: Block, book: Notebook) -> None:
    _, size = pools.size_class(block.nbytes)
    book.taken(book.engine, cast(i64, block), size, block.was_spare.load("relaxed"))


@function
def take_uncounted(block: Block) -> i64:
    """The bytes that a push which reads it has to declare."""
    is_first = block.is_uncounted.load("relaxed") and block.is_uncounted.exchange(0, "relaxed")
    return block.nbytes if is_first else 0


@function
def use(block: Block) -> Block:
    block.users.fetch_add(1, "relaxed")
    return block


@function
def was_last_user(block: Block) -> bool:
    """Leave it. An only user has nobody to race with, and is spared the locked instruction."""
    return block.users.load("acquire") == 1 or block.users.fetch_add(-1, "acq_rel") == 1


@function
def let_go(block: Block | None) -> None:
    if block is None or not was_last_user(block):
        return
    pool = block.pool
    if pool is not None and block.is_journaled.load("relaxed"):
        pool.notebook.freed(pool.notebook.engine, cast(i64, block))
    if pool is not None and block.data.load("relaxed") is not None:
        pools.give_back(pool, block)
    else:
        py.free(block)
