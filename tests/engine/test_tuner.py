"""The tuner's decisions where noise cannot change them, its report, and what overrides it."""

import contextvars
import json
import math

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, at_every_size, eventually, in_thread
from weftline import jit
from weftline.engine import Var, tuner
from weftline.engine.options import usable_cores


class Probe:
    """A kernel that the tuner has not seen, and its rows in the report."""

    def __init__(self, name):
        def loop(x):
            for i in jit.prange(x.shape[0]):
                x[i] = math.sin(x[i]) + 1

        loop.__name__ = loop.__qualname__ = self.name = name
        self.kernel = jit.kernel(loop)
        self.line = loop.__code__.co_firstlineno + 1

    def rows(self):
        return [row for row in tuner.report()["loops"] if row["kernel"] == self.name]

    def launch(self, engine, size, times=1):
        call = self.kernel.bind(np.zeros(size))
        for _ in range(times):
            engine.push(call)
        engine.waitall(TIMEOUT)

    def launches(self):
        (row,) = self.rows()
        return row["serial_launches"], row["parallel_launches"]

    def threads(self):
        (row,) = self.rows()
        return row["threads"]


@pytest.fixture
def probe(request):
    return Probe("".join(c if c.isalnum() else "_" for c in request.node.name))


def test_the_report_has_a_row_for_each_size_that_a_loop_ran_at(engine, probe):
    assert probe.rows() == []
    with tuner.force("serial"):
        probe.launch(engine, 100, times=3)
    with tuner.force("parallel"):
        probe.launch(engine, 10_000, times=2)
    small, large = probe.rows()
    keys = ("threads", "serial_launches", "parallel_launches", "line")
    assert [small[key] for key in keys] == [1, 3, 0, probe.line]
    assert [large[key] for key in keys] == [2, 0, 2, probe.line]
    assert large["work"] == 100 * small["work"]
    assert small["cost"] > 0
    assert "float64" in small["signature"]
    assert set(json.loads(json.dumps(tuner.report()))["overhead"]) == {"awake", "parked"}


def test_a_tiny_loop_comes_to_run_serially(engine, probe):
    probe.launch(engine, 2, times=3000)
    serial, parallel = probe.launches()
    assert serial + parallel == 3000
    assert serial > parallel


def test_a_long_loop_gets_all_the_cores_and_no_more(open_engine, probe):
    engine = open_engine(workers=usable_cores() + 2)

    def takes_every_core():  # A worker that is still starting up cannot help.
        probe.launch(engine, 500_000)
        assert probe.threads() <= usable_cores()
        return probe.threads() == usable_cores()

    assert eventually(takes_every_core)
    assert eventually(takes_every_core)  # Again, now that the loop has been measured.


def test_one_worker_means_one_thread(open_engine, probe):
    probe.launch(open_engine(workers=1), 500_000, times=2)
    assert probe.launches() == (2, 0)


@at_every_size
def test_force_beats_what_is_clearly_better(engine, workers, probe):
    with tuner.force("parallel"):
        probe.launch(engine, 8, times=5)
    assert probe.threads() == workers
    with tuner.force("serial"):
        probe.launch(engine, 200_000, times=2)
    assert probe.rows()[-1]["parallel_launches"] == 0


def test_force_counts_at_the_push_and_nests(engine, probe):
    v = Var()
    gate, call = Gate(engine, writes=[v]), probe.kernel.bind(np.zeros(100))
    with tuner.force("parallel"):
        with pytest.raises(KeyError), tuner.force("serial"):
            engine.push(call, [v])
            raise KeyError
        engine.push(call, [v])
        engine.push(lambda: engine.push(call), [v])
    with tuner.force("serial"):
        gate.open()
        engine.waitall(TIMEOUT)
    assert probe.launches() == (1, 2)


def test_force_ends_with_its_block_and_leaves_other_threads_alone(monkeypatch, open_engine, probe):
    monkeypatch.setenv("WEFTLINE_TUNER", "serial")
    engine = open_engine(workers=2)
    with tuner.force("parallel"):
        probe.launch(engine, 100)
        in_thread(contextvars.Context().run, probe.launch, engine, 100).result(TIMEOUT)
    probe.launch(engine, 100)
    assert probe.launches() == (2, 1)


@pytest.mark.parametrize("choice", ["auto", "", None, 2])
def test_a_bad_choice_is_refused_at_the_call(choice):
    with pytest.raises(ValueError, match="serial, parallel"):
        tuner.force(choice)


@pytest.mark.parametrize(
    ("value", "size", "expected"), [(" Serial ", 200_000, (3, 0)), ("PARALLEL", 4, (0, 3))]
)
def test_the_environment_can_force_a_choice(monkeypatch, open_engine, probe, value, size, expected):
    monkeypatch.setenv("WEFTLINE_TUNER", value)
    probe.launch(open_engine(workers=2), size, times=3)
    assert probe.launches() == expected


@pytest.mark.parametrize(
    ("value", "expected"), [("1", 1), (" 3 ", 3), ("2,1", 2), ("64", 4), ("0", 4), ("many", 4)]
)
def test_omp_num_threads_caps_one_kernel(monkeypatch, open_engine, probe, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    engine = open_engine(workers=4)
    with tuner.force("parallel"):
        probe.launch(engine, 1000)
    assert (probe.threads(), engine.stats()["workers"]) == (expected, 4)
