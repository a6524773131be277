"""Whether the calling thread's pushes are being recorded, and into which graph."""

import os
import threading
from typing import Any

from weftline.engine import compiled
from weftline.engine.errors import EngineError

REFUSAL = "a capture records pushes without running them, so it cannot wait, submit or delete"

_this_thread = threading.local()
_lock = threading.RLock()
_graphs: set[object] = set()  # That any thread is capturing.


def current() -> Any:
    return getattr(_this_thread, "graph", None)


def refuse() -> None:
    if _graphs and current() is not None:
        raise EngineError(REFUSAL)


def switch(graph: object) -> None:
    """Record this thread's pushes into a graph, or with None run them again."""
    with _lock:
        _graphs.discard(current())
        _this_thread.graph = graph
        _graphs.update([] if graph is None else [graph])
        compiled.runtime.has_captures = bool(_graphs)


os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
