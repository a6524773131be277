"""MXNet's interface."""

import contextlib
import os
import threading
from pathlib import Path

import pytest

from tests.engine.harness import TIMEOUT, Gate, eventually, fail, in_thread, nothing, raised_by
from tests.engine.test_cutting_in import at_every_line, press_ctrl_c
from tests.profiler.reports import AWKWARD_NAMES, Trace, counts, read_rows, totals
from weftline import engine, ops, profiler
from weftline.ops import autograd, sym
from weftline.profiler import sessions
from weftline.tools import mx

pytestmark = pytest.mark.usefixtures("session")


def run(*names):
    for name in names:
        engine.push(nothing, name=name)
    engine.waitall()


def test_the_json_has_mxnets_shape():
    x = ops.ones(4)
    x + x + x
    mx.profiler.set_state("stop")
    report = totals()
    assert report["Unit"] == {"Time": "ms", "Memory": "kB"}
    assert counts() == {"add": 2, "ones": 1}
    row = report["Time"]["operator"]["add"]
    assert [*row] == ["Count", "Total", "Min", "Max", "Avg"]
    assert row["Total"] == pytest.approx(row["Min"] + row["Max"]) == 2 * row["Avg"]
    assert [*report["Memory"]["Device Storage"]["Memory: cpu/0"]] == ["Count", "Min", "Max", "Avg"]
    assert "Total Count  Time (ms)  Min Time (ms)  Max Time (ms)  Avg Time (ms)" in profiler.dumps()


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("key", ["total", "avg", "min", "max", "count"])
def test_the_order_of_keys_carries_the_sort(key, ascending):
    run(*"abbcccdddd")
    rows = totals(sort_by=key, ascending=ascending)["Time"]["operator"]
    figures = [row[key.capitalize()] for row in rows.values()]
    assert figures == sorted(figures, reverse=not ascending)


def test_names_stay_text_in_the_totals():
    run(*AWKWARD_NAMES)
    assert counts() == dict.fromkeys(AWKWARD_NAMES, 1)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("sum", lambda x: x.sum()),
        ("sum", lambda x: x[::2, ::2, ::3].sum(axis=(0, 2))),
        ("std", lambda x: x.std()),
    ],
)
def test_a_call_that_takes_several_kernels_counts_once_with_all_their_time(name, call):
    x = ops.array([[[1.0] * 40] * 30] * 20)
    with profiler.profile() as p:
        call(x)
        call(x)
    assert len(p.events) > 2
    assert counts() == {name: 2}
    spent = sum(each.running for each in p.events) * 1e3
    assert totals()["Time"]["operator"][name]["Total"] == pytest.approx(spent)


def test_recording_for_autograd_doubles_no_count():
    x = ops.array([1.0, 2.0])
    x.attach_grad()
    with autograd.record():
        (x + x).wait_to_read()
    assert counts()["add"] == 1


def test_an_operator_that_never_ran_is_not_counted():
    x = engine.Var()
    engine.push(fail, writes=[x])
    engine.push(nothing, [x])
    assert raised_by(engine.waitall) is not None
    assert counts() == {"fail": 1}


def test_a_pause_leaves_out_what_is_pushed_in_it():
    run("before")
    profiler.pause()
    profiler.pause()
    run("paused")
    profiler.resume()
    run("after")
    profiler.set_state("stop")
    profiler.resume()
    run("stopped")
    assert counts() == {"before": 1, "after": 1}


def test_stopping_loses_no_work_in_flight():
    x = engine.Var()
    gate = Gate(engine, writes=[x], name="gate")
    engine.push(nothing, [x])
    assert totals()["Notes"] == ["2 operators had not ended."]
    profiler.set_state("stop")
    gate.open()
    profiler.dump()
    assert Trace().names() == ["gate", "nothing"]


def test_runs_add_up_until_a_finished_dump_or_a_new_configuration():
    run("a")
    profiler.set_state("stop")
    profiler.set_state("run")
    run("b")
    profiler.dump(finished=False)
    run("c")
    profiler.dump()
    run("not recorded")
    profiler.dump()
    assert Trace().names() == ["a", "b", "c"]
    profiler.set_state("run")
    run("d")
    profiler.set_state("stop")
    assert counts() == {"d": 1}
    profiler.set_config(continuous_dump=False)
    profiler.set_state("run")
    assert counts() == {}


def test_a_reset_starts_the_totals_again_and_leaves_the_trace():
    run("a")
    assert counts(reset=True) == {"a": 1}
    run("b")
    assert counts() == counts() == {"b": 1}
    profiler.dump()
    assert Trace().names() == ["a", "b"]


def test_resets_during_a_run_count_everything_once():
    def work():
        for _ in range(1000):
            with profiler.Event("turn"):
                engine.push(nothing, name="turn")
        engine.waitall()

    worker, reports = in_thread(work), []
    while not worker.done():
        reports.append(totals(reset=True)["Time"])
    worker.result(TIMEOUT)
    reports.append(totals()["Time"])
    for category in ("operator", "event"):
        assert sum(x[category]["turn"]["Count"] for x in reports if category in x) == 1000


def test_continuous_dumps_are_whole_whenever_they_are_read():
    profiler.set_config(dump_period=0.001)
    for count in range(1, 6):
        run("a")
        assert eventually(
            lambda n=count: Path("profile.json").exists() and len(Trace().names()) == n
        )
    run("last")
    profiler.set_state("stop")
    assert Trace().names()[-1] == "last"
    assert os.listdir() == ["profile.json"]


def test_ctrl_c_as_dumping_starts_or_stops_leaves_it_able_to_stop():
    for cut in at_every_line(press_ctrl_c, (sessions.__file__, threading.__file__)):
        with contextlib.suppress(KeyboardInterrupt), cut:
            profiler.set_config(dump_period=3600)
        in_thread(profiler.set_config, continuous_dump=False).result(TIMEOUT)
    assert eventually(lambda: "weftline-profiler" not in [x.name for x in threading.enumerate()])


@pytest.mark.parametrize(
    "option", ["profile_imperative", "profile_symbolic", "profile_memory", "profile_api"]
)
def test_each_option_hides_its_own_kind_unless_all_are_asked_for(option):
    def shown():
        report = totals()
        return {
            "profile_imperative": "ones" in counts(),
            "profile_symbolic": "node" in counts(),
            "profile_memory": bool(report["Memory"]),
            "profile_api": "API" in report["Time"],
        }

    x = sym.var("x")
    sym.add(x, x, name="node").bind(engine.cpu(), {"x": ops.ones(4)}).forward()
    engine.waitall()
    profiler.set_config(continuous_dump=False, **{option: False})
    assert [name for name, is_shown in shown().items() if not is_shown] == [option]
    profiler.set_config(continuous_dump=False, profile_all=True, **{option: False})
    assert all(shown().values())


def test_a_dump_writes_the_memory_of_each_kind_of_device():
    Path("out").mkdir()
    profiler.set_config(gpu_memory_profile_filename_prefix="out/my_gpu", continuous_dump=False)
    for device in (engine.cpu(1), engine.Device("npu")):
        engine.hooks.Allocation(100, device, device.kind)
    profiler.dump()
    profiler.dump_memory("all.csv")
    cpu, npu = (read_rows(f"out/my_{kind}-pid_{os.getpid()}.csv") for kind in ("cpu", "npu"))
    assert (cpu, npu) == ([("<unk>:cpu", 100, 1, 100, 0)], [("<unk>:npu", 100, 0, 100, 0)])
    assert read_rows("all.csv") == cpu + npu


def test_a_block_that_is_freed_during_a_pause_is_not_held_afterwards():
    first = engine.hooks.Allocation(3000)
    profiler.pause()
    profiler.dumps()
    first.release()
    profiler.dumps()
    profiler.resume()
    engine.hooks.Allocation(6000)
    figures = totals()["Memory"]["Device Storage"]["Memory: cpu/0"]
    assert figures == {"Count": 3, "Min": 0, "Max": 6, "Avg": 3}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"filename": "missing/a.json"}, FileNotFoundError, "missing/a.json"),
        ({"filename": "."}, IsADirectoryError, None),
        ({"filename": "a" * 300}, OSError, "too long"),
        ({"gpu_memory_profile_filename_prefix": "missing/gpu"}, FileNotFoundError, "missing/gpu"),
        ({"gpu_memory_profile_filename_prefix": ""}, ValueError, "must name a file"),
        ({"dump_period": 0}, ValueError, "dump_period must be a positive"),
        ({"max_events": 0}, ValueError, "max_events must be"),
    ],
)
def test_a_bad_configuration_is_refused_and_changes_nothing(options, error, message):
    with pytest.raises(error, match=message):
        profiler.set_config(**options)
    assert os.listdir() == []
    profiler.dump()
    assert Trace().names() == []


def test_a_folder_that_has_gone_is_an_error_before_recording_starts():
    profiler.set_state("stop")
    Path("out").mkdir()
    profiler.set_config("out/a.json")
    Path("out").rmdir()
    with pytest.raises(FileNotFoundError):
        profiler.set_state("run")
    run("a")
    assert counts() == {}


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (profiler.set_state, {"state": "go"}),
        (profiler.dumps, {"format": "xml"}),
        (profiler.dumps, {"sort_by": "name"}),
    ],
)
def test_a_bad_choice_is_refused_by_name(call, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        call(**options)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("argmax", lambda x: x.T.argmax()),
        ("cumsum", lambda x: x.T.cumsum()),
        ("take", lambda x: x.T.take([1])),
        ("concatenate", lambda x: ops.concatenate([x.T, x.T])),
        ("tensordot", lambda x: ops.tensordot(x.T, x)),
        ("std", ops.std),
    ],
)
def test_a_call_that_first_copies_its_operand_counts_once(session, name, call):
    call(ops.array([[1.0, 2.0], [3.0, 4.0]]))
    engine.waitall()
    assert counts() == {name: 1}
