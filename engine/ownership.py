"""Freeing a variable from an engine that has closed, or that stayed in the parent of a fork."""

import ctypes
import os
from typing import Any

from weftline.engine import compiled
from weftline.engine.core.state import SPLIT, Failure
from weftline.engine.engines import Engine, open_engines
from weftline.engine.errors import EngineError, OperatorError, summary
from weftline.engine.ledger import poison_list
from weftline.engine.records import Parts, Record
from weftline.engine.variables import Var, left_in_parent, state_of
from weftline.jit import memory
from weftline.jit.locks import RLock

_lock = RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class _Loss(Record):
    """Why a variable has no value in the child of a fork."""

    def __init__(self, failure: Any, var: Var) -> None:
        cause = EngineError(f"{var!r} has no value: it was being written when this process forked")
        super().__init__(failure, Parts(None, "fork", None, None, None, None), cause, None)

    def error(self, cause: BaseException) -> OperatorError:
        remedy = "An operator that writes it without reading it gives it a value again."
        error = OperatorError(f"{summary(cause)}\n{remedy}", self.name, self.device)
        error.__cause__ = cause
        return error


def adopt(engine: Engine, var: Var) -> None:
    """Free a variable from an engine that no longer exists, so that `engine` can claim it."""
    with _lock:
        owner = state_of(var).engine
        if owner != engine._identity and owner in open_engines:
            raise EngineError(f"{var!r} belongs to another engine, until that one is closed")
        release(var)


def release(var: Var) -> None:
    """Leave a variable with no owner, unless it has one that is open. Any step may be repeated."""
    with _lock:
        state = state_of(var)
        owner = state.engine
        if owner in (0, SPLIT) or owner in open_engines:
            return
        if owner in left_in_parent:
            _inherit(var)
        for failure in poison_list(state.poison):  # Reported, in an order that no longer counts.
            failure.reported_at = 0
        state.engine = 0


def pass_on_lack(var: Var, parts: tuple[Var, ...]) -> None:
    """The parts of an unowned variable have no value if it has none."""
    state = state_of(var)
    if state.engine == 0 and state.is_empty and state.poison:
        *_, earliest = poison_list(state.poison)
        for part in map(state_of, parts):
            if not part.poison:
                compiled.take_value(ctypes.addressof(part), ctypes.addressof(earliest))


def _inherit(var: Var) -> None:
    """Forget the parent's operators and failures, but not that they left it without a value."""
    state = state_of(var)
    if not state.is_empty:
        state.poison = 0
    is_explained = all(failure.record for failure in poison_list(state.poison))
    if not state.is_immune and (state.pending_writes or not is_explained):
        address = compiled.create_failure(ctypes.addressof(compiled.runtime))
        compiled.attach_record(address, _Loss(memory.view(Failure, address), var))
        compiled.take_value(ctypes.addressof(state), address)
    state.lock.held = state.holders = state.first = state.last = state.watchers = 0
    state.mention = state.pending_writes = state.bequests = 0
    state.is_flown = state.flying_reads = state.flying_writes = state.flights = 0
