"""`weftline stress`: a slice of each scenario, the command's output, and its own detectors."""

import itertools
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from tests.children import run_script
from tests.engine.harness import TIMEOUT, Gate
from weftline.engine import Var
from weftline.tools import cli
from weftline.tools.stress import SCENARIO_NAMES, soak, workload
from weftline.tools.stress.generator import Sizes
from weftline.tools.stress.history import Violation
from weftline.tools.stress.language import Push
from weftline.tools.stress.scenarios import SCENARIOS, Tally

COMMAND = [sys.executable, "-m", "weftline.tools", "stress"]
SLICES = {
    "model": 8000,
    "naive": 4000,
    "shuffle": 4000,
    "racing": 4000,
    "chaos": 5000,
    "bulk": 900_000,
    "soak": 1,
}


def stress(*words):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, timeout=100)


def with_sabotage(patch, *words):
    """Runs the command after `patch` has changed the suite's own parts, and expects a violation."""
    setup = "import ctypes, os, sys, threading\nfrom weftline.tools import cli\n"
    setup += "from weftline.tools.stress import driver, flood, operators\n"
    argv = ["stress", "--seed", "1", "--duration", "20", "--scenario", *map(str, words)]
    return run_script(f"{setup}{patch}\nsys.exit(cli.main({argv}))", status=1).stdout


def operators_in(stdout):
    return int(re.fullmatch(r"(\d+) operators, 0 violations", stdout.splitlines()[-1])[1])


@pytest.mark.parametrize("scenario", SCENARIO_NAMES)
def test_a_slice_of_each_scenario_finds_no_violation(scenario):
    child = stress("--scenario", scenario, "--seed", 1, "--operators", SLICES[scenario])
    assert (child.returncode, child.stderr) == (0, ""), child.stdout
    assert operators_in(child.stdout) >= SLICES[scenario]


def test_the_shortest_run_has_a_round_of_every_scenario_and_adds_them_up():
    child = stress("--duration", 0, "--seed", 2, "--workers", 2, "--devices", 1)
    rows = re.findall(r"^(\w+) +1 +([\d,]+) ", child.stdout, re.MULTILINE)
    assert [name for name, _ in rows] == list(SCENARIO_NAMES) == list(SCENARIOS), child.stdout
    assert operators_in(child.stdout) == sum(int(count.replace(",", "")) for _, count in rows)
    assert child.stdout.startswith("seed 2\n")


def test_a_rounds_seed_makes_that_round_and_those_after_it():
    def cases(tally, count):
        for _ in range(count):
            yield tally.seed, tally.next_case(Sizes(), 0)
            tally.count(1, 1)

    rounds = list(cases(Tally("chaos", 7), 4))
    assert len({case for _, case in rounds}) == 4
    assert list(cases(Tally("chaos", rounds[2][0]), 2)) == rounds[2:]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--seed x", "--seed: expected a whole number of at least 0, got 'x'"),
        ("--duration -1", "--duration: expected at least 0 seconds"),
        ("--duration nan", "--duration: expected at least 0 seconds"),
        ("--workers 0", "--workers: expected a whole number from 1 to 256"),
        ("--devices 1.5", "--devices: expected a whole number from 1 to 16"),
        ("--operators 0", "--operators: expected a whole number of at least 1"),
        ("--patience 0", "--patience: expected at least 0.1 seconds"),
        ("--scenario choas", "invalid choice: 'choas'"),
    ],
)
def test_a_bad_argument_is_explained(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["stress", *words.split()])
    assert message in capsys.readouterr().err


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_gets_the_summary():
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "--scenario", "bulk", "--duration", "60"],
        stdout=subprocess.PIPE,
        stderr=theirs,
        text=True,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        os.close(theirs)
        drawn = b""
        while b"00,000 operators; bulk" not in drawn:
            drawn += os.read(ours, 4096)
        child.send_signal(signal.SIGINT)
        stdout = child.communicate(timeout=30)[0]
    os.close(ours)
    assert child.returncode == 130
    assert operators_in(stdout) > 0


@pytest.mark.parametrize(
    ("first", "second", "clashes"),
    [("reads", "reads", False), ("reads", "writes", True), ("writes", "reads", True)],
)
def test_a_kernel_notices_at_once_that_a_writer_is_not_alone(first, second, clashes):
    memory = workload.Memory([Push(0, **{first: (5,)}), Push(1, **{second: (5,)})], [5])
    workload.enter_task(memory.addresses[0])
    workload.serial_kernel(memory.addresses[1])
    if clashes:
        with pytest.raises(Violation, match="operator 1 met another operator in variable 5"):
            memory.traces()
    else:
        assert memory.runs() == [trace.runs for trace in memory.traces().values()] == [0, 1]


def test_a_crash_is_a_violation_with_a_stack_and_a_reduced_program():
    patch = "operators.Launcher._start = lambda *_: os.abort()"
    stdout = with_sabotage(patch, "model")
    assert "Violation (crash)" in stdout
    assert "the process ended with SIGABRT" in stdout
    assert re.search(r'statements to 1,.*Push\(\d+, kind="async"\),', stdout, re.DOTALL)
    assert stdout.endswith(" operators, 1 violation\n")


def test_a_hang_is_a_violation_that_shows_what_is_pending():
    patch = "operators.Launcher.call = lambda *_: threading.Event().wait()"
    stdout = with_sabotage(patch, "model", "--patience", 0.5, "--reduce-for", 0)
    assert "Violation (hang)" in stdout
    assert re.search(r"pending\(\) shows \d+ unfinished.*\d+ on \S+: running", stdout, re.DOTALL)


def test_a_hang_that_holds_the_gil_is_a_violation_too():
    patch = "operators.Launcher.call = lambda *_: ctypes.pythonapi.sleep(100)"
    stdout = with_sabotage(patch, "model", "--patience", 0.1, "--reduce-for", 0)
    assert "the process stopped running Python" in stdout
    assert "in <lambda>" in stdout


@pytest.mark.parametrize(
    ("leak", "name"),
    [
        ("kept.extend(object() for _ in range(1000))", "python blocks"),
        ("ctypes.CDLL(None).malloc(2**20)", "heap bytes"),
        ("[_thread.start_new_thread(time.sleep, (99,)) for _ in range(4)]", "threads"),
    ],
)
def test_the_soak_notices_a_leak(leak, name):
    patch = "import _thread, time\nkept = []\ndriver.run = driver.run_on = lambda *_: 0\n"
    stdout = with_sabotage(f"{patch}flood.run_on = lambda *_: ({leak}, 0)[1]", "soak")
    assert f"{name} grew from" in stdout


def test_the_soak_forgives_the_memory_that_a_late_backlog_leaves_spare(monkeypatch):
    laps, variables = itertools.count(), [Var() for _ in range(32)]

    def queue_up_late(engine, program):
        gate = Gate(engine, writes=variables)
        for _ in range(3000 if next(laps) >= 9 else 1):
            engine.push(int, variables)
        gate.open()
        engine.waitall(TIMEOUT)
        return 1

    monkeypatch.setattr(soak.flood, "run_on", queue_up_late)
    monkeypatch.setattr(soak.driver, "run_on", lambda engine, program: 0)
    monkeypatch.setattr(soak.driver, "run", lambda program: 0)
    monkeypatch.setattr(soak.gc, "collect", int)  # Or the janitor might have time to trim.
    assert soak.run(soak.Soak(seed=1)) == 12


def test_the_soak_forgives_warming_up_and_spikes():
    column = [0, 10**8, 2 * 10**8, *[3 * 10**8] * 7, 9 * 10**8, 3 * 10**8]
    soak.check_flat([column] * 4)
    with pytest.raises(Violation, match="grew from"):
        soak.check_flat([[*column[:9], *[4 * 10**8] * 3]] * 4)
