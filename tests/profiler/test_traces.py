"""The Chrome trace, with the user's annotations. `Trace` checks Perfetto's rules on each."""

import json
import os
import re
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, fail, in_thread, nothing, raised_by
from tests.profiler.reports import AWKWARD_NAMES, trace_of
from weftline import jit, ops, profiler
from weftline.engine import Var, cpu, tuner

DOMAIN = profiler.Domain("mine")


def test_each_device_is_a_process_and_each_worker_a_thread(engine):
    with profiler.profile() as p:
        for index in range(2):
            engine.push(nothing, device=cpu(index))
    trace = trace_of(p)
    places = [*map(trace.place_of, trace.slices())]
    assert places == [(str(each.device), each.worker) for each in p.events]


def test_a_slice_has_its_shapes_and_push_site():
    x = ops.ones((2, 3))
    with profiler.profile() as p:
        x + x
    (details,) = (each["args"] for each in trace_of(p).slices())
    assert "(2, 3)" in str(details)
    assert "test_traces.py" in details["pushed at"]
    assert details["on the critical path"]


def test_failed_and_skipped_operators_stand_out(engine):
    x = Var("x")
    with profiler.profile() as p:
        engine.push(fail, writes=[x])
        engine.push(nothing, [x])
    found = {each["args"]["outcome"]: each["cname"] for each in trace_of(p).slices()}
    assert found == {"failed": "terrible", "skipped": "grey"}
    assert raised_by(engine.waitall).name == "fail"


def test_a_parallel_kernel_shows_its_compiling_its_chunks_and_the_tuners_choice(engine):
    @jit.kernel
    def bump(x):
        for i in jit.prange(x.shape[0]):
            x[i] += 1

    x = np.zeros(10_000)
    with profiler.profile() as p:
        for choice in ("parallel", "serial"):
            with tuner.force(choice):
                engine.push(bump, args=(x,))
    trace = trace_of(p)
    assert trace.names("compile") == ["compile bump"]
    parallel, serial = (x["args"]["tuner"] for x in sorted(trace.slices(), key=lambda x: x["ts"]))
    assert parallel.startswith("parallel on 2 threads for 10,000 iterations")
    assert serial.startswith("serial for 10,000 iterations")
    chunks = (re.findall(r"\d+", x["args"]["iterations"]) for x in trace.slices("chunk"))
    assert sorted(i for ends in chunks for i in range(*map(int, ends))) == [*range(10_000)]
    assert trace.arrows == [("bump", "bump")]


def test_what_overlaps_without_nesting_gets_tracks_of_its_own(engine):
    first, second = DOMAIN.new_task("first"), DOMAIN.new_frame("second")
    with profiler.profile() as p:
        gates = [Gate(engine) for _ in range(3)]
        first.start()
        second.start()
        first.stop()
        second.stop()
        for gate in gates:
            gate.open()
    trace = trace_of(p)
    assert len(trace.slices()) == 3
    assert len({*map(trace.place_of, trace.slices("mine"))}) == 2


def test_a_large_trace_is_one_document(engine):
    with profiler.profile() as p:
        for _ in range(5000):
            engine.push(nothing)
    assert len(trace_of(p).slices()) == 5000


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)
def test_names_stay_text(engine, name):
    domain, x = profiler.Domain(f"in {name}"), Var(name)
    with profiler.profile() as p, domain.new_task(name):
        engine.push(nothing, writes=[x], name=name)
        domain.new_counter(name, 1)
        domain.new_marker(name).mark()
    trace = trace_of(p)
    assert trace.names() == trace.names(f"in {name}") == [name]
    assert [each["name"] for each in trace.of("C") + trace.of("i")] == [name, name]
    assert p.table().replace("\n", "").isprintable()


def test_a_counter_may_go_below_zero():
    with profiler.profile() as p:
        counter = DOMAIN.new_counter("level", 1)
        counter -= 3
        counter += 0.5
        counter.increment()
        counter.decrement(np.int8(2))
    assert [each["args"]["level"] for each in trace_of(p).of("C")] == [1, -2, -1.5, -0.5, -2.5]


def test_a_counter_that_threads_share_loses_no_change():
    counter = profiler.Counter(DOMAIN, "n")
    with profiler.profile() as p:
        for each in [in_thread(lambda: [counter.increment() for _ in range(100)]) for _ in "abcd"]:
            each.result(TIMEOUT)
    assert [each["args"]["n"] for each in trace_of(p).of("C")] == [*range(1, 401)]


def test_counters_of_one_name_in_two_domains_are_two_series():
    with profiler.profile() as p:
        DOMAIN.new_counter("n", 1)
        profiler.Domain("other").new_counter("n", 2)
    assert [each["args"] for each in trace_of(p).of("C")] == [{"mine": 1}, {"other": 2}]


def test_a_marker_has_its_scope():
    with profiler.profile() as p:
        for scope in ("global", "process", "thread"):
            profiler.Marker(DOMAIN, "here").mark(scope)
    assert [each["s"] for each in trace_of(p).of("i")] == ["g", "p", "t"]


def test_a_span_that_began_before_the_recording_is_cut_to_it():
    event = profiler.Event("load")
    event.start()
    with profiler.profile() as p:
        event.stop()
    assert [each["ts"] for each in trace_of(p).slices("event")] == [0]


def test_threads_may_be_in_one_task_at_once():
    task, barrier = DOMAIN.new_task("shared"), threading.Barrier(3)

    def work():
        with task:
            barrier.wait(TIMEOUT)

    with profiler.profile() as p:
        for each in [in_thread(work) for _ in range(3)]:
            each.result(TIMEOUT)
    assert trace_of(p).names("mine") == ["shared"] * 3


def test_an_operator_that_outlives_the_block_keeps_its_annotations(engine):
    def work():
        with DOMAIN.new_task("inside"):
            pass

    x = Var()
    with profiler.profile() as p:
        gate = Gate(engine, writes=[x])
        engine.push(work, [x])
    work()
    gate.open()
    assert trace_of(p).names("mine") == ["inside"]


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: profiler.Domain(3), TypeError, "a name is a string, got int"),
        (lambda: profiler.Task("mine", "a"), TypeError, "expected a profiler.Domain, got str"),
        (lambda: DOMAIN.new_task("a").stop(), RuntimeError, "without having been started"),
        (lambda: DOMAIN.new_counter("a", "1"), TypeError, "holds a number"),
        (lambda: DOMAIN.new_counter("a", np.nan), ValueError, "must be finite"),
        (lambda: DOMAIN.new_counter("a", 10**400), ValueError, "range of a float"),
        (lambda: DOMAIN.new_marker("a").mark("task"), ValueError, "scope must be one of"),
    ],
)
def test_a_misused_annotation_says_what_is_wrong(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_saving_again_keeps_a_files_mode_and_links_and_leaves_nothing_else():
    Path("real.json").touch(0o640)
    Path("link.json").symlink_to("real.json")
    profiler.profile().save_trace("link.json")
    assert json.loads(Path("real.json").read_text())["traceEvents"] == []
    assert Path("real.json").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == ["link.json", "real.json"]


def test_a_trace_may_go_to_a_pipe():
    os.mkfifo("pipe")
    text = in_thread(Path("pipe").read_text)
    profiler.profile().save_trace("pipe")
    assert json.loads(text.result(TIMEOUT))["traceEvents"] == []
