"""Replacing variables by finer ones while work on them is pending. See `core/bridges.py`."""

import os
from collections.abc import Sequence

from weftline.engine import compiled, journal, ownership
from weftline.engine.engines import open_engines
from weftline.engine.variables import Var, parts_of, state_of
from weftline.jit.locks import RLock

_lock = RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def split(old: Sequence[Var], parts: Sequence[Var]) -> None:
    """Order fresh variables after all work on the old, which from now on stand for all of them.

    A finalizer or signal handler that cuts in must not call it again.
    """
    with _lock:  # With no loop here: at some of their jumps Python 3.13 skips `__exit__` on Ctrl-C.
        _split(old, tuple(parts))


def _split(old: Sequence[Var], parts: tuple[Var, ...]) -> None:
    fresh = set(parts)
    while whole := tuple({x: None for var in old for x in parts_of(var) if x not in fresh}):
        for var in whole:
            var._parts = parts
        journal.note_split(whole, parts)
        owners = (open_engines.get(state_of(var).engine) for var in whole)
        if (engine := next(filter(None, owners), None)) is not None:
            compiled.split(engine._address, whole, parts)
        else:
            for var in whole:
                ownership.release(var)
                ownership.pass_on_lack(var, parts)
                compiled.split_unowned(var)  # If a push has just claimed it, we go round again.


def note_new_layout() -> None:
    """Arrays have other variables now, so bound kernels are to look theirs up again."""
    with _lock:
        compiled.runtime.layout += 1
