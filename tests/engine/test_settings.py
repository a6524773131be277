"""The environment's variables, and L8: what the engine takes from the machine."""

import os
import sys
import threading
import time

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import TIMEOUT, Gate, eventually, nothing
from tests.engine.machine_code import copy
from weftline.engine import Engine, Var, tuner
from weftline.engine.options import usable_cores

DESCRIBE_DEFAULT_ENGINE = """
    import threading
    from weftline import engine

    try:
        engine.push(lambda: print(threading.current_thread() is threading.main_thread()))
        engine.waitall(20)
        print(engine.stats()["workers"])
    except ValueError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("mode", "count", "expected"),
    [(" NAIVE ", " 3 ", ["True", "3"]), ("", " ", ["False", str(usable_cores())])],
)
def test_the_default_engine_follows_the_environment(mode, count, expected):
    env = {"WEFTLINE_MODE": mode, "WEFTLINE_WORKERS": count, "WEFTLINE_TUNER": ""}
    assert run_script(DESCRIBE_DEFAULT_ENGINE, env=env).stdout.split() == expected


def test_a_bad_mode_is_named_with_the_choices():
    message = run_script(DESCRIBE_DEFAULT_ENGINE, env={"WEFTLINE_MODE": "quick"}).stdout
    assert all(word in message for word in ("WEFTLINE_MODE", "threaded", "naive", "quick"))


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5", "99999999", "\N{SUPERSCRIPT TWO}"])
def test_a_bad_worker_count_is_named(monkeypatch, value):
    monkeypatch.setenv("WEFTLINE_WORKERS", value)
    with pytest.raises(ValueError, match="WEFTLINE_WORKERS"):
        Engine()


def test_a_bad_tuning_is_named_with_the_choices(monkeypatch):
    monkeypatch.setenv("WEFTLINE_TUNER", "on")
    with pytest.raises(ValueError, match=r"WEFTLINE_TUNER.*auto, serial, parallel"):
        Engine()


def test_an_argument_beats_the_environment(monkeypatch, open_engine):
    monkeypatch.setenv("WEFTLINE_WORKERS", "5")
    assert open_engine().stats()["workers"] == 5
    assert open_engine(workers=3).stats()["workers"] == 3


def test_omp_num_threads_does_not_cap_the_workers(monkeypatch, open_engine):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert open_engine().stats()["workers"] == usable_cores()


V1, V2 = "5:memory:/other\n4:cpu,cpuacct:/pod/box\n", "0::/pod/box\n"


def v1_quota(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 16),
        (V2, {}, 16),
        (V2, {"pod/box/cpu.max": "max 100000"}, 16),
        (V2, {"pod/box/cpu.max": "400000 100000"}, 4),
        (V2, {"pod/box/cpu.max": "150000 50000"}, 3),
        (V2, {"pod/box/cpu.max": "10000 100000"}, 1),
        (V2, {"pod/box/cpu.max": "6400000 100000"}, 16),
        (V2, {"pod/box/cpu.max": "800000 100000", "pod/cpu.max": "200000 100000"}, 2),
        (V2, {"cpu.max": "300000 100000"}, 3),
        (V2, {"pod/neighbour/cpu.max": "100000 100000"}, 16),
        (V2, {"pod/box/cpu.max": ""}, 16),
        ("0::/\n", {"cpu.max": "200000 100000"}, 2),
        ("0::/a:b\n", {"a:b/cpu.max": "200000 100000"}, 2),
        (V1, v1_quota("pod/box", "-1"), 16),
        (V1, v1_quota("pod/box", "500000"), 5),
        (V1, v1_quota(".", "200000"), 2),
        (V1, v1_quota("other", "200000"), 16),
        (V1 + V2, v1_quota("pod", "300000"), 3),
    ],
)
def test_usable_cores_is_the_lesser_of_mask_and_quota(
    tmp_path, monkeypatch, membership, files, expected
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    contents = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    if membership is not None:
        contents["proc/self/cgroup"] = membership
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity masks")
def test_the_default_worker_count_follows_the_affinity_mask(open_engine):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert open_engine().stats()["workers"] == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.skipif(sys.platform != "linux", reason="needs each thread's CPU clock")
@pytest.mark.parametrize("has_blocked_work", [False, True])
def test_an_idle_engine_uses_no_cpu(open_engine, has_blocked_work):
    others = set(threading.enumerate())
    engine, v = open_engine(workers=4), Var()
    with tuner.force("parallel"):
        engine.push(copy, args=(np.ones(9999), np.zeros(9999)))
    engine.push(nothing, lane="copy")
    engine.waitall(TIMEOUT)
    if has_blocked_work:
        Gate(engine, writes=[v])
        engine.push(nothing, reads=[v])
    clocks = [time.pthread_getcpuclockid(t.ident) for t in set(threading.enumerate()) - others]

    def no_thread_runs_for_a_while():
        before = [*map(time.clock_gettime_ns, clocks)]
        time.sleep(0.15)
        return [*map(time.clock_gettime_ns, clocks)] == before

    assert clocks
    assert eventually(no_thread_runs_for_a_while)
