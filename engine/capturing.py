"""Whether the calling thread's pushes are being recorded, and into which graph."""

import threading
from typing import Any

from weftline.engine import compiled
from weftline.engine.errors import EngineError
from weftline.jit.locks import RLock

REFUSAL = "a capture records pushes without running them, so it cannot wait, submit or delete"


class _Stack(threading.local):
    """Generators and tasks can leave their blocks out of order."""

    def __init__(self) -> None:
        self.graphs: list[Any] = []


_this_thread = _Stack()
_lock = RLock()
_stacks: dict[object, list[Any]] = {}  # For each graph that any thread is capturing.


def current() -> Any:
    return next(reversed(_this_thread.graphs), None)


def refuse() -> None:
    if _stacks and current() is not None:
        raise EngineError(REFUSAL)


def start(graph: object) -> None:
    with _lock:
        _stacks[graph] = _this_thread.graphs
        _stacks[graph].append(graph)
        compiled.runtime.has_captures = True


def stop(graph: object) -> None:
    with _lock:
        if graph in (stack := _stacks.get(graph, [])):
            stack.remove(graph)
        _stacks.pop(graph, None)
        compiled.runtime.has_captures = bool(_stacks)


def stop_all() -> None:
    """On this thread, whose blocks will never be left."""
    for graph in [*_this_thread.graphs]:
        stop(graph)


def forget_other_threads() -> None:
    """For the child of a fork."""
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    for graph in [*_stacks]:
        if graph not in _this_thread.graphs:
            stop(graph)
