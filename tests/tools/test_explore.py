"""The explorer passes the real core, and finds faults that are planted in a copy of it."""

import re

import pytest

from tests.tsan.planting import plant
from weftline.engine.core import bundles, forkjoin, gangs, inboxes, parking, variables
from weftline.tools import cli
from weftline.tools.explore import command
from weftline.tools.explore.cases import CASES
from weftline.tools.explore.explorer import IS_SUPPORTED, Explorer

pytestmark = pytest.mark.skipif(not IS_SUPPORTED, reason="the explorer runs only on x86-64")

# These take a tenth of a second or so. The others get one preemption.
EXHAUSTED = {"park-and-wake", "janitor", "waitall", "relaunch", "loop-fault", "guest"}
EXHAUSTED |= {"cancel-group", "group-end", "mail", "back-pressure", "report-versus-push"}
EXHAUSTED |= {"bequest", "replay", "inbox", "gang"}


@pytest.fixture(scope="module")
def explorer():
    return Explorer(CASES.values())


@pytest.fixture
def compiled_once(monkeypatch, explorer):
    monkeypatch.setattr(command, "Explorer", lambda cases: explorer)


@pytest.mark.parametrize("name", CASES)
def test_the_core_passes(explorer, name):
    outcome = explorer.explore(CASES[name], None if name in EXHAUSTED else 1)
    assert outcome.violation is None, str(outcome.violation)
    assert outcome.passed


@pytest.mark.parametrize(
    ("name", "function", "statement"),
    [
        ("park-and-wake", "unlock", "sync.unpark("),
        ("bequest", "bequeath", "count_down("),
        ("replay", "bequeath", "count_down("),
        ("replay", "replace_top", "operator.nbytes += "),
        ("inbox", "accept", "operators.append("),
        ("gang", "joins_first", "worker.passed_over = "),
        ("janitor", "retire", "sync.unpark("),
        ("waitall", "fire", "sync.unpark("),
        ("guest", "spin", "forkjoin.work("),
        ("guest", "spin", "forkjoin.leave(declined)"),
        ("cancel-group", "start", "sync.back_off("),
        ("back-pressure", "has_changed", "backlog.extend_credit("),
    ],
)
def test_a_case_reaches_the_race_that_it_is_about(explorer, name, function, statement):
    reached = explorer.explore(CASES[name], None).reached
    assert any(at.function == function and statement in at.text for at in reached if reached[at])


@pytest.mark.parametrize(
    ("name", "function", "old", "new", "summary"),
    [
        pytest.param(
            "park-and-wake",
            parking.await_work,
            "found, dismissed = has_work(queue),",
            "found, dismissed = False,",
            "deadlock|lost wake-up",
            id="a worker sleeps without a last look",
        ),
        pytest.param(
            "hand-over",
            variables.try_grant,
            "variable.holders > 0",
            "variable.holders > 1",
            "a writer (overtook|started while a reader)",
            id="a writer overtakes a reader",
        ),
        pytest.param(
            "poison",
            variables.grant_and_unlock,
            "note_poison(granted)",
            "pass",
            "dropped poison",
            id="poison is dropped in a hand-over",
        ),
        pytest.param(
            "replay",
            variables.grant_and_unlock,
            "if waiting is not granted:",
            "if True:",
            "deadlock",
            id="a replay undoes a bequest",
        ),
        pytest.param(
            "bundle",
            bundles.replace_top,
            'earlier.stage.load("acquire") != FINISHED or ',
            "",
            "never retired",
            id="a member of a bundle is replaced before it has finished",
        ),
        pytest.param(
            "inbox",
            inboxes.accept,
            'is_open = inbox.is_open.load("relaxed") != 0',
            "is_open = True",
            "epoch counts|left in the inbox|overtook",
            id="an operator is left in a closed inbox",
        ),
        pytest.param(
            "gang",
            gangs.joins_first,
            " or following.sequence == worker.passed_over",
            "",
            "passed over twice",
            id="a gang starves a ready operator",
        ),
        pytest.param(
            "loop-fault",
            forkjoin.leave,
            'region.inside.fetch_add(-1, "release")',
            'region.inside.fetch_add(-1, "release"); region.core = 0',
            "dead frame",
            id="a helper touches a region that it has left",
        ),
    ],
)
@pytest.mark.thorough
def test_a_planted_fault_is_found(monkeypatch, capsys, tmp_path, name, function, old, new, summary):
    fault = plant(function, old, new, tmp_path)
    monkeypatch.setattr(command, "Explorer", lambda cases: Explorer(cases, fault))
    assert cli.main(["explore", "--case", name, "--bound", "3"]) == 1
    printed = capsys.readouterr().out
    assert re.search(summary, printed)
    assert re.search(r"worker 1 +parking\.py:\d+ in take: sync\.acquire\(queue\.lock\)", printed)
    assert printed.endswith(" schedules, 1 violations\n")


def test_the_command_counts_the_schedules_of_each_case(compiled_once, explorer, capsys):
    assert cli.main(["explore", "--case", "janitor", "guest", "--bound", "1", "--unreached"]) == 0
    printed = capsys.readouterr().out
    counts = {name: explorer.explore(CASES[name], 1).schedules for name in ("janitor", "guest")}
    for name, count in counts.items():
        assert re.search(rf"^{name} +{count:,} .* ok, within bound 1$", printed, re.MULTILINE)
    assert re.search(r"^  queues\.py:\d+ in merge: ", printed, re.MULTILINE)
    assert printed.endswith(f"{sum(counts.values())} schedules, 0 violations\n")


def test_a_case_that_is_given_up_does_not_pass(compiled_once, capsys):
    assert cli.main(["explore", "--case", "hand-over", "--max-states", "1000"]) == 1
    assert "GIVEN UP" in capsys.readouterr().out


def test_an_unknown_case_is_refused_with_the_known_ones(capsys):
    assert cli.main(["explore", "--case", "handover"]) == 2
    assert "hand-over" in capsys.readouterr().err


def test_the_list_describes_every_case(capsys):
    assert cli.main(["explore", "--list"]) == 0
    rows = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    assert [name for name, _ in rows] == [*CASES]
