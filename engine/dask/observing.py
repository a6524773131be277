"""A run that keeps the `state` which Dask's callbacks read, and may store into a user's cache."""

import threading
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any, NamedTuple

from weftline.engine.dask.nodes import Key, Nodes
from weftline.engine.dask.running import Run
from weftline.engine.dask.tasks import Tasks
from weftline.jit.locks import RLock


class Callbacks(NamedTuple):
    """Dask's five, in its order."""

    start: Callable[..., object] | None
    start_state: Callable[..., object] | None
    pretask: Callable[..., object] | None
    posttask: Callable[..., object] | None
    finish: Callable[..., object] | None


class ObservedRun(Run):
    """One lock covers `state`, the cache and the callbacks, which are written for one thread.

    Each task is in one of `state`'s "waiting", "ready", "running" and "finished". The rest:

    - "dependencies", "dependents": the edges, which never change.
    - "waiting": the inputs that each such task still lacks.
    - "waiting_data": the unfinished users of each key, until it is "released" from the "cache".
    """

    def __init__(
        self,
        tasks: Tasks,
        values: MutableMapping[Key, Any],
        graph: Nodes,
        wanted: Iterable[Key],
        callbacks: Sequence[Callbacks],
    ) -> None:
        super().__init__(tasks, values)
        self._graph, self._wanted, self._lock = graph, {*wanted}, RLock()
        self._before = [each.pretask for each in callbacks if each.pretask]
        self._after = [each.posttask for each in callbacks if each.posttask]
        self._ready, self._is_detached = _Ready(), False
        self.state = self._first_state()

    def detach(self) -> None:
        """Tasks can outlast a call that Ctrl-C ends. No callback hears of them after this."""
        self._is_detached = True  # First, in case a second Ctrl-C cuts the wait short.
        with self._lock:
            pass

    def compute(self, task: int) -> None:
        key, state = self.tasks.keys[task], self.state
        with self._lock:
            if self._is_detached:
                return
            self._ready.remove(key)
            state["running"].add(key)
            for callback in self._before:
                callback(key, self._graph, state)
            arguments = self.arguments_of(task)
        result = self.tasks.nodes[task](arguments)
        del arguments
        with self._lock:
            if self._is_detached:
                return
            self._record(key, result)
            for callback in self._after:
                callback(key, result, self._graph, state, threading.get_ident())

    def _first_state(self) -> dict[str, Any]:
        keys, inputs = self.tasks.keys, self.tasks.inputs
        dependencies: dict[Key, set[Key]] = {key: set() for key in self._wanted}
        dependents: dict[Key, set[Key]] = {key: set() for key in self._wanted}
        waiting = {}
        for task in self.order.sequence:
            key = keys[task]
            dependencies[key] = {*self.tasks.nodes[task].dependencies}
            dependents.setdefault(key, set())
            for source in dependencies[key]:
                if source not in dependents:
                    dependencies[source], dependents[source] = set(), set()
                dependents[source].add(key)
            if inputs[task]:
                waiting[key] = {keys[source] for source in inputs[task]}
        for task in reversed(self.order.sequence):
            if not inputs[task]:
                self._ready.add(keys[task])
        return {
            "dependencies": dependencies,
            "dependents": dependents,
            "waiting": waiting,
            "waiting_data": {key: users.copy() for key, users in dependents.items()},
            "cache": self.values,
            "ready": self._ready.keys,
            "running": set(),
            "finished": set(),
            "released": set(),
        }

    def _record(self, key: Key, result: object) -> None:
        state = self.state
        waiting, waiting_data = state["waiting"], state["waiting_data"]
        self.values[key] = result
        for user in state["dependents"][key]:
            waiting[user].remove(key)
            if not waiting[user]:
                del waiting[user]
                self._ready.add(user)
        for source in state["dependencies"][key]:
            waiting_data[source].remove(key)
            if not waiting_data[source] and source not in self._wanted:
                del waiting_data[source]
                state["released"].add(source)
                if source in self._graph:  # What only the cache has could not be made again.
                    del self.values[source]
        state["running"].remove(key)
        state["finished"].add(key)


class _Ready:
    """A list, as callbacks expect, from which any key can be taken in constant time."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self._places: dict[Key, int] = {}

    def add(self, key: Key) -> None:
        self._places[key] = len(self.keys)
        self.keys.append(key)

    def remove(self, key: Key) -> None:
        place, last = self._places.pop(key), self.keys.pop()
        if place < len(self.keys):
            self.keys[place], self._places[last] = last, place
