"""The benchmark's method and its command. Nothing here depends on how fast anything runs."""

import json
import math
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from weftline.engine import Engine, Var
from weftline.engine.core import sync, tuning
from weftline.tools import cholesky, cli
from weftline.tools.bench import command, expressions, idle, loops
from weftline.tools.bench.gate import gate
from weftline.tools.bench.harness import Case, Missing, Peer, WrongResult, check, measure
from weftline.tools.bench.results import AHEAD, NO_SLOWER, faster, within
from weftline.tools.bench.rig import Row
from weftline.tools.bench.rows import ROWS, busy, parallel


def run(*words):
    return cli.main(["bench", *map(str, words)])


def costing(*costs):
    return iter(costs).__next__


def measured(*args, **kwargs):
    return measure(Case("case", *args, **kwargs), lambda: None)


def row_of(name, *cases, **options):
    def generate(rig):
        """A summary."""
        yield from cases

    return Row(name, generate, **options)


@pytest.fixture
def use_rows(monkeypatch):
    return lambda *rows: monkeypatch.setattr(command, "ROWS", rows)


@pytest.fixture
def without_peers(monkeypatch):
    for name in ("numba", "numexpr", "dask", "dask.threaded", "torch"):
        monkeypatch.setitem(sys.modules, name, None)


def test_rounds_are_interleaved_and_rotated_with_a_pause_before_each():
    log = []

    def logging(name):
        return lambda: log.append(name) or 1

    peers = [Peer("b", logging("b")), Peer("c", logging("c"))]
    measure(Case("case", logging("a"), peers, rounds=3), lambda: log.append("."))
    assert "".join(log) == ".c.a.b" + ".a.b.c" + ".b.c.a" + ".c.a.b"


def test_the_median_leaves_out_the_warm_up():
    result = measured(costing(1000, 1, 50, 2), rounds=3)
    assert (result.ours.values, result.ours.median) == ([1, 50, 2], 2)


def test_a_cold_case_counts_its_first_round():
    assert measured(costing(7, 8), rounds=2, warms_up=False).ours.values == [7, 8]


def test_a_ratio_compares_turns_of_the_same_round():
    peer = Peer("peer", costing(0, 1, 1, 2))  # The machine slows down within the second round.
    (comparison,) = measured(costing(0, 1, 2, 2), [peer], rounds=3).comparisons
    assert comparison.ratio == 1


def test_a_peer_gets_the_set_up_that_does_best():
    setups = {"erratic": costing(0, 1, 9, 9), "steady": costing(0, 4, 4, 4)}
    (comparison,) = measured(lambda: 2, [Peer("peer", setups)], rounds=3).comparisons
    assert (comparison.ratio, comparison.verdict) == (0.5, None)


@pytest.mark.parametrize(
    ("ours", "theirs", "goal", "verdict"),
    [
        (1, 30, faster(30), "met"),
        (1, 29, faster(30), "missed"),
        (3, 2, within(1.5), "met"),
        (3.1, 2, within(1.5), "missed"),
        (1, 1, NO_SLOWER, "met"),
        (1.01, 1, NO_SLOWER, "missed"),
        (0.99, 1, AHEAD, "met"),
        (1, 1, AHEAD, "missed"),
        (math.inf, math.inf, NO_SLOWER, "missed"),
    ],
)
def test_a_goal_is_judged_by_the_ratio(ours, theirs, goal, verdict):
    assert measured(lambda: ours, [Peer("peer", lambda: theirs, goal)]).verdicts == [verdict]


@pytest.mark.parametrize(("cost", "verdict"), [(300, "met"), (301, "missed"), (math.inf, "missed")])
def test_a_limit_needs_no_peer(cost, verdict):
    assert measured(lambda: cost, limit=300).verdicts == [verdict]


def test_a_missing_peer_neither_meets_nor_misses(use_rows, capsys):
    peers = [Peer("Gone", Missing("not here"), faster(2)), Peer("Slow", lambda: 4, faster(2))]
    use_rows(row_of("row", Case("case", lambda: 1, peers)))
    assert run() == 0
    shown = capsys.readouterr().out
    assert "peer missing" in shown and "Gone is missing: not here." in shown
    assert "1 met, 0 missed, 1 unjudged" in shown


def test_a_wrong_result_fails_its_row_and_no_other(use_rows, capsys, tmp_path):
    cheat = Peer("Cheat", lambda: check("the sum", 1, 2))
    use_rows(row_of("bad", Case("a", lambda: 1, [cheat])), row_of("good", Case("b", lambda: 1)))
    assert run("--json", tmp_path / "out.json") == 1
    assert "wrong result: Cheat, a: the sum: got 1, expected 2" in capsys.readouterr().out
    bad, good = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert bad["error"] and not bad["cases"]
    assert good["cases"] and not good["error"]


@pytest.mark.parametrize(
    "row", ["empty", "round-trip", "inferred", "stencil", "replay", "cholesky", "tuner", "prange"]
)
def test_an_engine_that_drops_its_work_is_caught(row, monkeypatch, without_peers, capsys):
    monkeypatch.setattr(Engine, "push", lambda *args, **kwargs: None)
    assert run("--quick", "--only", row) == 1
    assert f"{row} failed: wrong result" in capsys.readouterr().out


def test_a_factorisation_that_is_wrong_for_everyone_is_caught(monkeypatch, without_peers, capsys):
    monkeypatch.setattr(cholesky, "subtract_product", lambda tile, left, right: None)
    assert run("--quick", "--only", "cholesky") == 1
    assert "cholesky failed: wrong result" in capsys.readouterr().out


def test_dask_gets_the_same_factor(tmp_path):
    pytest.importorskip("dask.task_spec")
    assert run("--quick", "--only", "cholesky", "--json", tmp_path / "out.json") == 0
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [case["peers"][0]["median"] > 0 for case in row["cases"]] == [True, True]


@pytest.mark.parametrize("row", ["dask-tasks", "dask-chunks", "dask-memory"])
def test_a_dask_row_measures_both_schedulers_and_catches_a_wrong_one(
    row, monkeypatch, capsys, tmp_path
):
    ours = pytest.importorskip("weftline.engine.dask")
    assert run("--quick", "--only", row, "--json", tmp_path / "out.json") == 0
    (saved,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert len(saved["cases"]) >= 5
    assert all(case["median"] > 0 < case["peers"][0]["median"] for case in saved["cases"])

    def spoil(result):
        return tuple(map(spoil, result)) if isinstance(result, tuple) else result + 1

    get = ours.get
    monkeypatch.setattr(ours, "get", lambda *args, **kwargs: spoil(get(*args, **kwargs)))
    assert run("--quick", "--only", row) == 1
    assert f"{row} failed: wrong result: Weftline" in capsys.readouterr().out


@pytest.mark.parametrize("spoilt", [0, np.nan])
@pytest.mark.parametrize("build", [*loops.USER_LOOPS.values(), loops.costly_problem])
def test_one_wrong_element_is_caught(build, spoilt):
    problem = build(64)
    problem.loop(*problem.args)
    problem.check_and_reset(1)
    problem.loop(*problem.args)
    problem.args[-1].flat[problem.expected.argmax()] = spoilt
    with pytest.raises(WrongResult):
        problem.check_and_reset(1)


def test_only_the_worst_case_is_shown_but_all_are_kept(use_rows, capsys, tmp_path):
    peers = [Peer("peer", lambda: 1, within(1.1))]
    costs = {"fine": 1, "awful": 3, "poor": 2}
    cases = [Case(label, lambda cost=cost: cost, peers) for label, cost in costs.items()]
    use_rows(row_of("row", *cases, shows_worst=True))
    assert run("--json", tmp_path / "out.json") == 0
    shown = capsys.readouterr().out
    assert [label for label in costs if label in shown] == ["awful"]
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [case["label"] for case in row["cases"]] == [*costs]
    run("--verbose")
    shown = capsys.readouterr().out
    assert all(label in shown for label in costs)


def test_the_chart_has_each_rows_weakest_case_with_the_best_row_first(use_rows, tmp_path):
    peers = [Peer("peer", lambda: 4, faster(2)), Peer("absent", Missing("no"), faster(9))]
    use_rows(
        row_of("slow", Case("fine", lambda: 1, peers), Case("a < b", lambda: 4, peers)),
        row_of("fast", Case("timed", lambda: 1, limit=3)),
        row_of("unjudged", Case("alone", lambda: 1)),
    )
    assert run("--chart", tmp_path / "out.svg") == 0
    words = [each.text for each in ElementTree.parse(tmp_path / "out.svg").iter() if each.text]
    assert words[-4:] == ["fast: timed", "3.00", "slow: a < b", "0.50"]


def test_a_row_may_be_judged_by_its_geometric_mean_too(use_rows, tmp_path):
    cases = [Case(f"{x}", lambda x=x: x, [Peer("peer", lambda: 4, within(2))]) for x in (1, 2, 4)]
    use_rows(row_of("row", *cases, shows_worst=True, mean_goal=faster(2.1)))
    assert run("--json", tmp_path / "out.json") == 0
    mean = json.loads((tmp_path / "out.json").read_text())["rows"][0]["cases"][-1]
    assert (mean["label"], mean["peers"][0]["verdict"]) == ("geometric mean", "missed")
    assert mean["peers"][0]["ratio"] == pytest.approx(0.5)


@pytest.mark.parametrize("spoil", [lambda x: x + 1, lambda x: x[1:]], ids=["value", "shape"])
def test_an_array_result_that_is_not_numpys_is_caught(spoil):
    expression = expressions.Expression("exp", ((5,),), expressions.named("exp"))
    wrong = expressions.NUMPY._replace(convert=spoil)
    assert expression.rounds(expressions.NUMPY, 0)() > 0
    with pytest.raises(WrongResult):
        expression.rounds(wrong, 0)()


def test_ctrl_c_keeps_the_rows_that_had_finished(use_rows, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    use_rows(row_of("first", Case("a", lambda: math.inf)), row_of("second", Case("b", interrupt)))
    assert run("--json", tmp_path / "out.json") == 130
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert (row["name"], row["cases"][0]["median"]) == ("first", None)


@pytest.mark.parametrize("overhead", [0.4e-6, 1.5e-6, 70e-6])
def test_the_search_finds_where_work_equals_overhead(overhead):
    found = busy.half_busy_duration(lambda work: work / (work + overhead), math.sqrt(2))
    assert found == pytest.approx(overhead, rel=0.01)


def test_the_search_can_find_nothing():
    assert busy.half_busy_duration(lambda work: 0.49, 2) == math.inf


def test_the_tuner_row_keeps_in_step_with_the_engine():
    assert parallel.PARKING_PAUSE * sync.SECOND >= 4 * sync.SPIN_TIME
    assert parallel.TRIAL_PERIOD % tuning._TRIAL_PERIOD == 0


def test_a_gate_opens_even_if_its_block_raises():
    var = Var()
    with Engine() as engine:
        with pytest.raises(KeyError), gate(engine, [var]):
            engine.push(lambda: None, writes=[var])
            assert (engine.stats()["pending"], var.version) == (2, 0)
            raise KeyError
        engine.waitall()
    assert var.version == 2


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs the states of threads")
def test_no_round_starts_while_a_peer_spins():
    source = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as spinner:
        try:
            spinner.stdout.readline()
            with pytest.raises(TimeoutError, match="still running"):
                idle.wait_until_idle([spinner.pid], patience=0.05)
        finally:
            spinner.kill()
    idle.wait_until_idle([spinner.pid])


def test_bad_options_fail_before_anything_is_measured(use_rows, capsys, tmp_path):
    use_rows(row_of("stencil", Case("case", lambda: pytest.fail("it was measured"))))
    assert run("--json", tmp_path / "absent" / "out.json") == 2
    assert "cannot write" in capsys.readouterr().err
    assert run("--only", "stencl") == 2
    assert "did you mean stencil?" in capsys.readouterr().err


def test_a_mode_that_the_array_rows_would_run_in_is_reported(use_rows, monkeypatch, capsys):
    monkeypatch.setenv("WEFTLINE_MODE", "threaded")
    use_rows(row_of("row", Case("case", lambda: 1)))
    assert run() == 0
    assert "WEFTLINE_MODE=threaded" in capsys.readouterr().out


def test_list_names_every_row(capsys):
    assert run("--list") == 0
    starts = [line.split(" ")[0] for line in capsys.readouterr().out.splitlines()]
    assert [*filter(None, starts)] == [row.name for row in ROWS]


def test_no_compiler_and_no_interpreter_are_missing_peers(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run("--quick", "--only", "empty", "--mxnet-python", tmp_path / "python") == 0
    shown = capsys.readouterr().out
    assert "MXNet is missing" in shown and "OpenMP from C is missing" in shown


@pytest.mark.parametrize("name", [row.name for row in ROWS if not row.needs_gpu])
@pytest.mark.thorough
def test_a_quick_run_measures_a_row(name, without_peers, capsys, tmp_path):
    assert run("--quick", "--only", name, "--json", tmp_path / "out.json") == 0
    assert max(map(len, capsys.readouterr().out.split("Goals:")[0].splitlines())) <= 100
    saved = json.loads((tmp_path / "out.json").read_text())
    assert saved["hardware"]["cpu"] and saved["versions"]["numpy"] == np.__version__
    (row,) = saved["rows"]
    assert row["name"] == name and row["cases"]
    peers = [peer for case in row["cases"] for peer in case["peers"]]
    missing = {peer["name"] for peer in peers if peer["verdict"] == "peer missing"}
    best_of = {"NumPy, PyTorch", "NumPy, numexpr, PyTorch"}
    absent = {"MXNet", "Numba", "Dask", "PyTorch", *best_of}
    assert missing - {"OpenMP from C"} == absent & {peer["name"] for peer in peers}
