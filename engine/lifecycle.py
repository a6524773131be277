"""What happens to engines and their variables at exit, after a fork, and after `close`."""

import atexit
import os
import sys
import threading
import traceback

from weftline.engine import compiled, options
from weftline.engine.core.sync import MILLISECOND
from weftline.engine.engines import Engine, open_engines
from weftline.engine.errors import EngineError, OperatorError
from weftline.engine.ledger import poison_list
from weftline.engine.variables import Var, state_of
from weftline.jit import memory

_EXIT_POLL = 100 * MILLISECOND
_IDLE_POLLS_BEFORE_ABANDONING = 20

_left_in_parent: set[int] = set()
_adoption = threading.RLock()


def adopt(engine: Engine, var: Var) -> None:
    """Free a variable from an engine that no longer exists, so that `engine` can claim it."""
    with _adoption:
        state = state_of(var)
        owner = state.engine
        if owner in (0, engine._identity):
            return
        if owner in open_engines:
            raise EngineError(f"{var!r} belongs to another engine, until that one is closed")
        if owner in _left_in_parent:
            if state.pending_writes or (state.is_empty and state.poison):
                raise EngineError(
                    f"{var!r} has no value: it was being written when this process forked"
                )
            state.lock.held = state.holders = state.first = state.last = 0
            state.poison = state.mention = 0
        for failure in poison_list(state.poison):  # Reported, in an order that no longer counts.
            failure.reported_at = 0
        state.engine = 0


def _restart_in_child() -> None:
    global _adoption
    _adoption = threading.RLock()
    compiled.set_thread_local(compiled.runtime.operator_key, 0)
    compiled.runtime.dead_failures = 0
    for engine in [*open_engines.values()]:
        # The parent's threads stopped in mid-step, so what they used is neither touched nor freed.
        memory.immortal((engine._pools, engine._ledger))
        engine._scheduler.is_inherited = True
        _left_in_parent.add(engine._identity)
        del open_engines[engine._identity]
        engine._start_afresh()


def _finish_at_exit() -> None:
    engines = [*open_engines.values()]
    memory.immortal(engines)  # A worker may outlive the interpreter's own teardown.
    drained = [engine for engine in engines if _drain_or_abandon(engine)]
    for engine in engines:
        with engine._pools.lock:  # Whatever pushes from now on runs on its caller.
            engine._chosen, engine._options = (
                ("naive", 1),
                options.Options("naive", 1, "auto", 1, 1),
            )
            sealed = engine._pools.seal()
        # Again, for what daemon threads and other engines' operators pushed in the meantime.
        if engine in drained and _drain_or_abandon(engine):
            engine._pools.dismiss(sealed, janitor_too=True)
        try:
            engine._ledger.raise_unreported()
        except OperatorError as error:
            print("weftline: work failed, and no wait reported it:", file=sys.stderr)
            for each in (error, *error.others):
                traceback.print_exception(each.with_traceback(None))


def _drain_or_abandon(engine: Engine) -> bool:
    idle_polls, pending = 0, 0
    while engine._drain(_EXIT_POLL) is None:
        engine._pools.run_inline_queues()
        before, pending = pending, engine.stats()["pending"]
        idle = pending == before and all(queue.is_idle for queue in engine._pools.queues())
        idle_polls = idle_polls + 1 if idle else 0
        if idle_polls == _IDLE_POLLS_BEFORE_ABANDONING:
            print(
                f"weftline: abandoning {pending} operators, since a `done` was never called",
                file=sys.stderr,
            )
            return False
    return True


atexit.register(_finish_at_exit)
os.register_at_fork(after_in_child=_restart_in_child)
