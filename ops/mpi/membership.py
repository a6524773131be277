"""Joining the job at first use, taking turns on the connection, and leaving at the end."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Sequence
from typing import Any

from weftline import engine
from weftline.jit.locks import RLock
from weftline.ops.mpi.world import World

# A rank that waits for the others holds up this device's worker, and no compute. With `push_async`
# instead, the engine would give up at exit on a rank that is 2 s late.
DEVICE = engine.Device("mpi")

_turn = engine.Var("mpi", poison=False)
_lock = RLock()  # It guards the rest, and `World.open`.
_world: World | None = None
_has_left = _is_forked = False


def world() -> World:
    global _world
    with _lock:
        if _world is None:
            _world = World()
            # MPI_Finalize begins by deleting these attributes, while MPI still works.
            own = _world.mpi.COMM_SELF
            own.Set_attr(own.Create_keyval(delete_fn=_before_finalize), None)
        return _world


def open_world() -> World:
    """For a collective."""
    with _lock:
        if _is_forked:
            raise engine.EngineError("a process that was forked from a rank is not a rank itself")
        if _has_left:
            raise engine.EngineError("this rank has left the job: it is exiting, or finalized MPI")
        joined = world()
        joined.open()
        return joined


def push_in_turn(fn: Callable[[], object], name: str, arrays: Sequence[Any] = ()) -> None:
    """It runs after all that were pushed before it, whatever has failed or been cancelled."""
    engine.push(fn, arrays, [*arrays, _turn], device=DEVICE, name=name, always=True)


def _leave() -> None:
    global _has_left
    with _lock:
        if _world is None or _has_left or _is_forked:
            return
        _has_left = True
        _world.open()
    push_in_turn(_world.leave, "mpi.leave")


def _before_finalize(*attribute: object) -> None:
    _leave()
    if not _is_forked:
        engine.wait(_turn)


def _disown() -> None:
    global _is_forked, _lock
    _is_forked, _lock = _world is not None, RLock()


# The engine finishes its work after this handler, and mpi4py finalizes MPI after all handlers.
atexit.register(_leave)
os.register_at_fork(after_in_child=_disown)
