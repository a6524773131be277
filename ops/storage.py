"""Each device's pool of memory, and new arrays that no operator has written."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from weftline import engine
from weftline.engine import Device, hooks
from weftline.jit import memory
from weftline.jit.gpus import Gpu
from weftline.jit.locks import RLock
from weftline.ops import compiled
from weftline.ops.core.state import Notebook, Pool
from weftline.ops.layouts import Layout, as_device

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

MOST_SPARE_BYTES = 512 * 2**20


_notebook = memory.allocate(Notebook)
_notebook.engine, _notebook.claim = hooks.journal.RUNTIME, hooks.journal.NOTE_CLAIM
_notebook.taken, _notebook.freed = hooks.journal.NOTE_TAKEN, hooks.journal.NOTE_FREED
memory.immortal(_notebook)


def _new_pool(device: Device) -> Any:
    pool = memory.allocate(Pool)
    pool.most_spare_bytes, pool.sibling = MOST_SPARE_BYTES, ctypes.addressof(pool)
    if device.kind == "gpu":
        pool.gpu = hooks.card_of(device).address
        pool.most_spare_bytes = memory.view(Gpu, pool.gpu).total_bytes // 2
    pool.notebook = ctypes.addressof(_notebook)
    memory.pin(pool, {"device": device})
    memory.immortal(pool)  # Arrays may outlive this module.
    return pool


_first, _joining = _new_pool(engine.cpu(0)), RLock()
_pools: dict[Device, Any] = {engine.cpu(0): _first}


def pool_address(device: Device | None) -> int:
    return ctypes.addressof(_pool_of(as_device(device)))


def _pool_of(device: Device) -> Any:
    if device not in _pools:
        pool = _new_pool(device)
        with _joining:
            if not pool.gpu:
                pool.sibling = _first.sibling
                _first.sibling = ctypes.addressof(pool)
        if _pools.setdefault(device, pool) is pool and pool.gpu:
            card = memory.view(Gpu, pool.gpu)
            card.pool = ctypes.addressof(pool)
            card.release_spares = compiled.EMPTY_ALL_POOLS
    return _pools[device]


def allocate(layout: Layout, owner: str, var: object = None) -> NDArray:
    """`owner` is its name in a memory profile."""
    holder, pool = var or hooks.empty_var(), pool_address(layout.device)
    array: NDArray = compiled.claim(
        compiled.allocate(layout, holder, pool, layout.nbytes, 0), owner
    )
    return array


def allocator(layout: Layout) -> Callable[[str], NDArray]:
    """`allocate`, for a layout that is used often."""
    pool, nbytes, new_var = pool_address(layout.device), layout.nbytes, hooks.empty_var
    return lambda owner: compiled.claim(
        compiled.allocate(layout, new_var(), pool, nbytes, 0), owner
    )


def memory_stats(device: Device | None = None) -> dict[str, int]:
    """The bytes of a device's pool that arrays are using, as "used", and that are "spare"."""
    pool = _pool_of(as_device(device))
    return {"used": pool.used_bytes, "spare": pool.spare_bytes}


def empty_pool(device: Device | None = None) -> None:
    """Return a device's spare memory to the system."""
    compiled.empty_pool(pool_address(device))


def _recover_in_child() -> None:
    """A thread of the parent may have been changing a pool, whose spares are then abandoned."""
    _joining._at_fork_reinit()  # type: ignore[attr-defined]
    for pool in _pools.values():
        if pool.is_locked:
            ctypes.memset(pool.spares, 0, ctypes.sizeof(pool.spares))
            pool.is_locked = pool.spare_bytes = 0


os.register_at_fork(after_in_child=_recover_in_child)
