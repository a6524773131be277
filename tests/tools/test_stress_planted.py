"""The suite can fail: it catches each fault that is planted in a copy of the engine's core."""

import re
import subprocess
import sys

import pytest

from tests import planting


def run(environment, *words):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


@pytest.mark.timeout(300)  # Each compiles a core of its own.
@pytest.mark.parametrize(
    ("fault", "kind", "evidence"),
    [
        pytest.param(planting.LOST_WAKE_UP, "hang", r"\d+ on \S+: ready", id="lost wake-up"),
        pytest.param(planting.WRITER_OVERTAKES_READER, "mismatch", "reads=", id="overtaking"),
        pytest.param(planting.DROPPED_POISON, "mismatch", "fails=True", id="dropped poison"),
    ],
)
@pytest.mark.thorough
def test_a_planted_fault_is_caught_and_reduced(fault, kind, evidence, tmp_path):
    faulty = planting.plant(fault, tmp_path)
    patience = 2 if kind == "hang" else 20
    words = f"--scenario model --seed 1 --duration 60 --patience {patience} --reduce-for 6"
    child = run(faulty, "-m", "weftline.tools", "stress", *words.split())
    report = child.stdout
    assert child.returncode == 1, report + child.stderr
    assert re.search(rf"^Violation \({kind}\) in scenario model, seed \d+:$", report, re.MULTILINE)
    assert re.fullmatch(r"\d+ operators, 1 violation", report.splitlines()[-1])
    assert re.search(evidence, report), report
    before, after = re.search(r"Reduced from (\d+) statements to (\d+)", report).groups()
    assert int(after) < int(before)

    # The printed script shows the fault, and shows nothing on the real engine.
    script = re.search(r"^from weftline.*^reproduce\(program", report, re.MULTILINE | re.DOTALL)[0]
    shown = run(faulty, "-c", f"{script}, tries=1000, patience={patience})")
    assert "Violation: " in shown.stderr, report
    assert run(None, "-c", f"{script}, tries=3)").returncode == 0


def test_a_fault_whose_text_has_gone_is_not_planted_in_silence(tmp_path):
    with pytest.raises(AssertionError, match="no longer has one"):
        planting.plant(planting.Fault("core/parking.py", "no such text", ""), tmp_path)
