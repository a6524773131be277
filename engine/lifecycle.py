"""What happens to engines and their variables at exit, after a fork, and after `close`."""

import atexit
import contextlib
import os
import sys
import threading
import traceback

from weftline.engine import capturing, compiled, crews, explanations, options
from weftline.engine.census import Census
from weftline.engine.core.state import SPLIT
from weftline.engine.core.sync import MILLISECOND
from weftline.engine.engines import Engine, closed_with_failures, open_engines
from weftline.engine.errors import CancelledError, EngineError, OperatorError
from weftline.engine.ledger import poison_list
from weftline.engine.variables import Var, state_of
from weftline.jit import memory

_EXIT_POLL = 100 * MILLISECOND
_IDLE_POLLS_BEFORE_ABANDONING = 20

_AT_EXIT = options.Options("naive", 1, False, None, None, None, "auto", 1, 1)

_left_in_parent: set[int] = set()
_adoption = threading.RLock()


def adopt(engine: Engine, var: Var) -> None:
    """Free a variable from an engine that no longer exists, so that `engine` can claim it."""
    with _adoption:
        owner = state_of(var).engine
        if owner != engine._identity and owner in open_engines:
            raise EngineError(f"{var!r} belongs to another engine, until that one is closed")
        release(var)


def release(var: Var) -> None:
    """Leave a variable with no owner, unless it has one that is open."""
    with _adoption:
        state = state_of(var)
        owner = state.engine
        if owner in (0, SPLIT) or owner in open_engines:
            return
        if owner in _left_in_parent:
            if state.pending_writes or (state.is_empty and state.poison):
                raise EngineError(
                    f"{var!r} has no value: it was being written when this process forked"
                )
            state.lock.held = state.holders = state.first = state.last = state.watchers = 0
            state.poison = state.mention = 0
        for failure in poison_list(state.poison):  # Reported, in an order that no longer counts.
            failure.reported_at = 0
        state.engine = 0


def _restart_in_child() -> None:
    global _adoption
    _adoption = threading.RLock()
    compiled.set_thread_local(compiled.runtime.operator_key, 0)
    compiled.runtime.dead_failures = 0
    crews.leave_crew()
    closed_with_failures.clear()
    for engine in [*open_engines.values()]:
        # The parent's threads stopped in mid-step, so what they used is neither touched nor freed.
        memory.immortal((engine._pools, engine._ledger, engine._courier))
        engine._scheduler.is_inherited = True
        _left_in_parent.add(engine._identity)
        del open_engines[engine._identity]
        engine._start_afresh()


def _finish_at_exit() -> None:
    capturing.stop_all()
    engines = [*open_engines.values()]
    memory.immortal(engines)  # A worker may outlive the interpreter's own teardown.
    drained = [engine for engine in engines if _drain_or_abandon(engine)]
    for engine in engines:
        sealed = engine._reroute(options.Choices("naive", 1, False), _AT_EXIT)
        # Again, for what daemon threads and other engines' operators pushed in the meantime.
        if engine in drained and _drain_or_abandon(engine):
            engine._dismiss(sealed)
    for engine in [*engines, *closed_with_failures]:
        try:
            engine._ledger.raise_unreported()
        except (OperatorError, CancelledError) as error:
            print("weftline: work failed, and no wait reported it:", file=sys.stderr)
            for each in (error, *error.others):
                traceback.print_exception(each.with_traceback(None))


def _drain_or_abandon(engine: Engine) -> bool:
    idle_polls, pending = 0, 0
    while idle_polls < _IDLE_POLLS_BEFORE_ABANDONING:
        with contextlib.suppress(TimeoutError):
            engine._drain(_EXIT_POLL)
            engine._courier.deliver(patiently=True)
            return True
        engine._pools.run_inline_queues()
        before, pending = pending, engine.stats()["pending"]
        idle = pending == before and all(crew.is_idle for crew in engine._pools.crews())
        idle_polls = idle_polls + 1 if idle else 0
    left = explanations.listing(Census(engine._address).entries)
    print(
        f"weftline: abandoning {pending} operators, since a `done` was never called{left}",
        file=sys.stderr,
    )
    return False


atexit.register(_finish_at_exit)
os.register_at_fork(after_in_child=_restart_in_child)
