"""The part of a Dask graph that some keys need, numbered so that planning hashes no keys."""

from collections.abc import Container, Iterable, Mapping
from typing import NoReturn

from dask._task_spec import DataNode

from weftline.engine.dask.nodes import Key, Nodes


class Tasks:
    """Lists are indexed by a key's place in the graph. Making one raises if the graph cannot run.

    - `keys`, `nodes`: the graph's own.
    - `wanted`: the tasks whose results the caller asked for.
    - `needed`: those and all that they depend on, each after its inputs.
    - `inputs`, `users`: the needed tasks that a task depends on, and those that depend on it.
    - `heights`: the length of the longest chain of tasks below each.
    - `literals`: the needed values that the graph holds ready-made. They are not tasks.
    """

    def __init__(self, graph: Nodes, wanted: Iterable[Key], given: Container[Key]) -> None:
        """`given` has the keys that the graph may use without defining them."""
        self.keys, self.nodes = [*graph], [*graph.values()]
        self.literals: dict[Key, object] = {}
        self.inputs: list[list[int]] = [_NONE] * len(graph)
        self.users: list[list[int]] = [_NONE] * len(graph)
        self.heights = [0] * len(graph)
        self._graph, self._given = graph, given
        self._numbers = {
            key: number
            for number, (key, node) in enumerate(graph.items())
            if not isinstance(node, DataNode)
        }
        self.wanted = self._tasks_among(dict.fromkeys(wanted), None)
        self.needed = self._sort(self._link())

    def _tasks_among(self, keys: Iterable[Key], user: Key | None) -> list[int]:
        tasks = []
        for key in keys:
            if (task := self._numbers.get(key)) is not None:
                tasks.append(task)
            elif key in self._graph:
                self.literals[key] = self._graph[key]()
            elif key in self._given:
                continue
            elif user is None:
                raise KeyError(key)
            else:
                raise ValueError(f"Missing dependency {key} for dependents { {user} }")
        return tasks

    def _link(self) -> list[int]:
        keys, nodes, inputs, users = self.keys, self.nodes, self.inputs, self.users
        found = [*self.wanted]
        for task in found:
            users[task] = []
        for task in found:  # It grows as it is read.
            if dependencies := nodes[task].dependencies:
                inputs[task] = sources = self._tasks_among(dependencies, keys[task])
                for source in sources:
                    if users[source] is _NONE:
                        users[source] = [task]
                        found.append(source)
                    else:
                        users[source].append(task)
        return found

    def _sort(self, found: list[int]) -> list[int]:
        users, heights = self.users, self.heights
        lacking = [*map(len, self.inputs)]
        ordered = [task for task in found if not lacking[task]]
        for task in ordered:  # Breadth first, so a task's last input to come is its tallest.
            for user in users[task]:
                lacking[user] -= 1
                if not lacking[user]:
                    heights[user] = heights[task] + 1
                    ordered.append(user)
        if len(ordered) < len(found):
            self._refuse_cycle({task: self.inputs[task] for task in found if lacking[task]})
        return ordered

    def _refuse_cycle(self, stuck: Mapping[int, list[int]]) -> NoReturn:
        """Each stuck task has a stuck input, so following those comes round."""
        task, steps = next(iter(stuck)), dict[int, int]()
        while task not in steps:
            steps[task] = len(steps)
            task = next(source for source in stuck[task] if source in stuck)
        cycle = "".join(f"\n  -> {self.keys[each]}" for each in [*steps, task][steps[task] :])
        raise RuntimeError(f"Cycle detected between the following keys:{cycle}")


_NONE: list[int] = []  # Shared, and never changed: a list for every key would busy the collector.
