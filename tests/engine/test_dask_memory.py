"""The Dask scheduler holds few results at once, and gives up no parallelism for that."""

import threading
import weakref

import dask
import dask.array as da
import pytest
from dask.callbacks import Callback

from tests.engine.harness import TIMEOUT, eventually
from weftline.engine.dask import get


class Census:
    """Makes results, and counts how many of them are alive at once."""

    class Result:
        pass

    def __init__(self):
        self.alive, self.peak, self._lock = weakref.WeakSet(), 0, threading.Lock()

    def make(self, *inputs):
        with self._lock:
            self.alive.add(result := self.Result())
            self.peak = max(self.peak, len(self.alive))
        return result


def add_fold(graph, name, link, leaf, length=100):
    graph[name, 0] = (link,)
    for at in range(1, length + 1):
        graph[name, "leaf", at] = (leaf,)
        graph[name, "map", at] = (leaf, (name, "leaf", at))
        graph[name, at] = (link, (name, "map", at), (name, at - 1))
    return name, length


@pytest.mark.parametrize("callbacks", [[], [Callback()]], ids=["plain", "observed"])
@pytest.mark.parametrize("options", [{"workers": 1}, {"mode": "naive"}])
def test_a_tree_holds_one_result_for_each_level(open_engine, options, callbacks):
    census = Census()
    graph = {f"n{at}": (census.make,) for at in range(256, 512)}
    graph |= {f"n{at}": (census.make, f"n{2 * at}", f"n{2 * at + 1}") for at in range(1, 256)}
    result = get(graph, "n1", engine=open_engine(**options), callbacks=callbacks)
    assert (census.peak, [*census.alive]) == (10, [result])


@pytest.mark.parametrize("seed", range(3))
def test_a_fold_holds_few_results_in_any_legal_order(open_engine, seed):
    census, graph = Census(), {}
    key = add_fold(graph, "sum", census.make, census.make)
    get(graph, key, engine=open_engine(mode="shuffle", seed=seed, workers=2))
    assert census.peak <= 7


def test_leaves_do_not_pile_up_behind_a_slow_link(engine):
    census, graph = Census(), {}
    key = add_fold(graph, "sum", census.make, census.make)

    def slow_link(*inputs):
        assert eventually(lambda: engine.stats()["pushed"] == len(graph))
        assert eventually(lambda: sum(not x.waits_for for x in engine.pending()) == 1)
        return len(census.alive)

    graph["sum", 1] = (slow_link, *graph["sum", 1][1:])
    # The link's own two inputs, and what the next three will take in.
    assert get(graph, [key, ("sum", 1)], engine=engine)[1] == 5


def test_a_stalled_fold_does_not_hold_up_another(engine):
    graph, second_has_ended = {}, threading.Event()
    first = add_fold(graph, "first", lambda *_: second_has_ended.wait(TIMEOUT), lambda *_: 0)
    second = add_fold(graph, "second", lambda *_: 0, lambda *_: 0)
    graph["signal"] = (lambda _: second_has_ended.set(), second)
    graph["both"] = (lambda *_: None, first, "signal")
    assert get(graph, ["both", ("first", 0)], engine=engine) == (None, True)


def noise(*blocks):
    return da.random.default_rng().random([20 * count for count in blocks], chunks=20)


ARRAYS = {
    "two reductions": lambda x, y: [x.sum(), (x * x).mean()],
    "three means": lambda x, y: [(x * x).mean(), (y * y).mean(), (x * y).mean()],
    "transpose": lambda x, y: [(x + x.T).sum()],
    "anomaly": lambda x, y: [(x - x.mean(axis=0)).std()],
    "shared row": lambda x, y: [(x * noise(8)).sum(axis=0)],
    "overlap": lambda x, y: [x.map_overlap(abs, depth=1, boundary="reflect").sum()],
    "product": lambda x, y: [(x @ y).sum()],
    "rechunk": lambda x, y: [x.rechunk((160, 5)).sum()],
}


@pytest.mark.parametrize("name", ARRAYS)
def test_shared_chunks_are_held_about_as_briefly_as_in_dasks_order(naive, name):
    arrays = ARRAYS[name](noise(8, 8), noise(8, 8))

    def peak(scheduler):
        sizes = []

        def measure(key, result, graph, state, worker):
            sizes.append(sum(getattr(each, "nbytes", 0) for each in state["cache"].values()))

        with Callback(posttask=measure):
            dask.compute(*arrays, scheduler=scheduler, engine=naive)
        return max(sizes)

    assert peak(get) <= 1.2 * peak(dask.get)
