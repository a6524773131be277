"""`get`: Dask's calling convention, and what its keywords mean here."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from dask import config
from dask.callbacks import Callback, local_callbacks, normalize_callback

from weftline import engine as default_engine
from weftline.engine import Device, Engine
from weftline.engine.dask.nodes import Key, Nodes, dask_nodes, graph_of, quick_nodes
from weftline.engine.dask.observing import Callbacks, ObservedRun
from weftline.engine.dask.running import Run
from weftline.engine.dask.tasks import Tasks


def get(
    dsk: Any,
    keys: Any,
    *,
    engine: Engine | None = None,
    num_workers: int | None = None,
    cache: MutableMapping[Key, Any] | None = None,
    callbacks: Iterable[Any] | None = None,
    rerun_exceptions_locally: bool | None = None,
    **others: object,
) -> Any:
    """Compute a key of a Dask graph, or a list of keys or of such lists, which gives tuples.

    The tasks run on `engine`, or the default one, in a pool of `num_workers` if that is given.
    `cache` is where results are kept while they are needed. `callbacks` replaces the active ones.
    Other keywords are ignored, since `compute` hands a scheduler those of Dask's optimisers too.
    """
    if not isinstance(engine, Engine | None):
        raise TypeError(f"engine must be a weftline.engine.Engine or None, got {engine!r}")
    host = default_engine if engine is None else engine
    device, workers = _pool(_setting("num_workers", num_workers), host.settings()["workers"])
    cache = _setting("cache", cache)
    if not isinstance(cache, MutableMapping | None):
        raise TypeError(f"cache must be a mutable mapping or None, got {type(cache).__name__}")
    reruns = _setting("rerun_exceptions_locally", rerun_exceptions_locally)

    def finish(run: Run) -> None:
        run.finish(host.push, device, workers)
        if run.failures:
            _raise_failure(run, reruns)

    graph, wanted = graph_of(dsk), [*_flattened(keys)]
    values = {} if cache is None else cache
    try:
        with _callbacks_in_force(callbacks) as observers:
            if observers or cache is not None:
                _observe(finish, dask_nodes(graph), wanted, values, observers)
            else:
                finish(Run(Tasks(quick_nodes(graph), wanted, ()), values))
    except BaseException:
        if cache is None:  # The traceback leads here, and a prompt keeps the last one.
            values.clear()
        raise
    return _shaped_like(keys, values)


def _setting(name: str, given: Any) -> Any:
    return config.get(name, None) if given is None else given


def _pool(asked: object, usual: int) -> tuple[Device | None, int]:
    if isinstance(asked, bool) or not isinstance(asked, numbers.Integral | None):
        raise TypeError(f"num_workers must be an integer or None, got {asked!r}")
    workers = int(asked or usual)  # Dask takes 0 for the default too.
    if workers < 0:
        raise ValueError(f"num_workers cannot be negative, got {workers}")
    return None if workers == usual else _device_with(workers), workers


@functools.cache  # A device's threads last as long as the engine.
def _device_with(workers: int) -> Device:
    return Device("dask", workers, workers=workers)


def _flattened(keys: Any) -> Iterator[Key]:
    if isinstance(keys, list):
        for each in keys:
            yield from _flattened(each)
    else:
        yield keys


def _shaped_like(keys: Any, values: Mapping[Key, Any]) -> Any:
    if isinstance(keys, list):
        return tuple([_shaped_like(each, values) for each in keys])
    return values[keys]


@contextlib.contextmanager
def _callbacks_in_force(given: Iterable[Any] | None) -> Iterator[list[Callbacks]]:
    # `local_callbacks` hides the active ones from nested calls by swapping a global. Swapping an
    # empty set would gain nothing, and lose any that another thread registered meanwhile.
    with local_callbacks(given if given is not None or Callback.active else ()) as found:
        callbacks = [normalize_callback(each) for each in found]
        for each in callbacks:
            if len(each) != len(Callbacks._fields):
                raise TypeError(f"a tuple of callbacks is {Callbacks._fields}, got {each!r}")
        yield [Callbacks(*each) for each in callbacks]


def _observe(
    finish: Callable[[Run], None],
    graph: Nodes,
    wanted: list[Key],
    values: MutableMapping[Key, Any],
    observers: list[Callbacks],
) -> None:
    started, state, has_failed = [], {}, True
    try:
        for observer in observers:
            if observer.start:
                observer.start(graph)
            started.append(observer)
        # `dask.cache.Cache` has now put bare values in place of the tasks that it remembers.
        graph.update(dask_nodes(graph))
        run = ObservedRun(Tasks(graph, wanted, values), values, graph, wanted, observers)
        state = run.state
        for observer in observers:
            if observer.start_state:
                observer.start_state(graph, state)
        try:
            finish(run)
        finally:
            run.detach()
        has_failed = False
    finally:
        for observer in started:
            if observer.finish:
                observer.finish(graph, state, has_failed)


def _raise_failure(run: Run, reruns: bool) -> None:
    task, error = run.failures[0]
    run.failures.clear()
    try:
        if reruns:
            run.tasks.nodes[task](run.arguments_of(task))
        raise error
    finally:
        del error  # Or it would be in a cycle with its own traceback.
