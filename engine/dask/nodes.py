"""From any spelling of a graph to nodes, which have `dependencies` and are called with those."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

from dask._task_spec import convert_legacy_graph
from dask.utils import ensure_dict

Key: TypeAlias = Hashable
Nodes: TypeAlias = dict[Key, Any]

_SCALARS = frozenset({int, float, str})


def graph_of(dsk: Any) -> Mapping[Key, Any]:
    if not isinstance(dsk, Mapping):
        if not hasattr(dsk, "__dask_graph__"):
            raise TypeError(f"expected a Dask graph, such as a dict, got {type(dsk).__name__}")
        dsk = dsk.__dask_graph__()
    graph: Mapping[Key, Any] = ensure_dict(dsk)
    return graph


def dask_nodes(graph: Mapping[Key, Any]) -> Nodes:
    """A new dict of Dask's `GraphNode`s, which is what callbacks expect."""
    nodes: Nodes = convert_legacy_graph(graph, graph)
    return nodes


def quick_nodes(graph: Mapping[Key, Any]) -> Nodes:
    """The same, but with a `_Call` where one will do.

    For a tiny task, making and calling Dask's form of a tuple costs as much as scheduling it.
    """
    calls = {
        key: call
        for key, task in graph.items()
        if type(task) is tuple and (call := _as_call(task, graph))
    }
    if not calls:
        return dask_nodes(graph)
    others = {key: task for key, task in graph.items() if key not in calls}
    nodes = calls | convert_legacy_graph(others, graph)
    return {key: nodes[key] for key in graph if key in nodes}  # The graph's order breaks ties.


class _Call:
    """A function of keys and scalars. No scalar equals a key, or it would be that key."""

    __slots__ = ("_arguments", "_function", "dependencies")

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Key, ...], keys: tuple[Key, ...]
    ) -> None:
        self._function, self._arguments, self.dependencies = function, arguments, keys

    def __call__(self, values: Mapping[Key, Any]) -> Any:
        return self._function(*[values.get(each, each) for each in self._arguments])


def _as_call(task: tuple[Any, ...], graph: Mapping[Key, Any]) -> _Call | None:
    if not task or not callable(task[0]):
        return None
    arguments, keys = task[1:], dict[Key, None]()
    for each in arguments:
        if type(each) in _SCALARS:
            if each in graph:
                keys[each] = None
        elif type(each) is tuple and _SCALARS.issuperset(map(type, each)) and each in graph:
            keys[each] = None
        else:
            return None
    return _Call(task[0], arguments, (*keys,))
