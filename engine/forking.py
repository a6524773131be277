"""Giving the child of a fork empty engines.

The parent's threads stopped in mid-step, perhaps holding locks, so what they used is neither
touched nor freed. Variables are put right when they are next used, by `ownership.py`.
"""

import os

from weftline.engine import capturing, compiled, crews, futures, groups, threads, workers
from weftline.engine.engines import all_open, closed_with_failures, open_engines
from weftline.engine.variables import left_in_parent
from weftline.jit import memory


def watch() -> None:
    os.register_at_fork(after_in_child=_restart)


def _restart() -> None:
    compiled.runtime.dead_failures = 0  # Freeing them could run the parent's finalizers.
    memory.immortal([*closed_with_failures])
    closed_with_failures.clear()
    _leave_operators()
    for engine in all_open():
        memory.immortal((engine._pools, engine._ledger, engine._courier))
        engine._scheduler.is_inherited = True
        left_in_parent.add(engine._identity)
        del open_engines[engine._identity]
        engine._start_afresh()
    capturing.forget_other_threads()
    futures.settle_in_child()


def _leave_operators() -> None:
    """Whatever the forking thread was to the parent's engines, here it is a plain pusher."""
    runtime = compiled.runtime
    number, host = threads.current_number(), compiled.get_thread_local(runtime.operator_key)
    compiled.set_thread_local(runtime.operator_key, 0)
    compiled.set_thread_local(runtime.collecting_key, 0)
    if number < 0:
        threads.number_thread()
    crews.leave_crew()
    workers.forget_preparations()
    groups.empty_in_child(number, host)
