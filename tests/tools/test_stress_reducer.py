"""The reducer against predicates whose smallest case is known, and the scripts that it prints."""

import contextlib

import pytest

from weftline.tools.stress import findings, flood, language, listing, reducer, supervisor
from weftline.tools.stress.findings import Finding
from weftline.tools.stress.generator import Sizes, generate
from weftline.tools.stress.history import Violation
from weftline.tools.stress.language import Group, Program, Push, Replay, Wait
from weftline.tools.stress.soak import Soak
from weftline.tools.stress.supervisor import Verdict


def smallest(case, shows):
    assert shows(case)
    *_, last = reducer.reduce(case, shows)
    return last


def has_a_failed_write_and_its_reader(program):
    operators = language.operators_of(program)
    written = {variable for each in operators if each.fails for variable in each.writes}
    return any(written & {*each.reads} for each in operators if not each.fails)


@pytest.mark.parametrize("chaos", [False, True])
def test_only_what_matters_is_left(chaos):
    programs = (generate(seed, Sizes(), chaos=chaos, length=300) for seed in range(100))
    program = next(filter(has_a_failed_write_and_its_reader, programs))
    reduced = smallest(program, has_a_failed_write_and_its_reader)
    reader, writer = sorted(language.operators_of(reduced), key=lambda each: each.fails)
    assert reader == Push(reader.number, reads=writer.writes[:1])
    assert writer == Push(writer.number, writes=reader.reads, fails=True)
    assert reduced == Program((reduced.threads[0],), racing=chaos)


def test_a_block_is_opened_unless_it_matters():
    inner = Group((Push(1, "native", reads=(1, 2)), Wait((3, 4), write=True)))
    program = Program(((Push(0), Group((inner, Push(2)))),), workers=4, empty=(1, 4))

    def waits_in_a_group(program):
        groups = [each for each in language.statements_of(program) if isinstance(each, Group)]
        return any(isinstance(s, Wait) and 4 in s.variables for g in groups for s in g.body)

    assert smallest(program, waits_in_a_group) == Program(((Group((Wait((4,)),)),),))


def test_a_flood_becomes_a_program():
    def has_a_native(case):
        program = flood.as_program(case) if isinstance(case, flood.Flood) else case
        return any(each.kind == "native" for each in language.operators_of(program))

    ((operator,),) = smallest(flood.Flood(1, 2000, variables=8), has_a_native).threads
    assert operator == Push(operator.number, "native")


class Unreliable:
    """In place of a supervisor. Operator 7 hangs, but only on every third run."""

    def __init__(self, also_when_hasty=lambda case: False):
        self._runs, self._also_when_hasty = 0, also_when_hasty

    def run(self, case, patience):
        self._runs += 1
        hangs = Push(7) in language.operators_of(case) and self._runs % 3 == 0
        is_slow = patience < 1 and self._also_when_hasty(case)
        return Verdict(0, "hang", "stuck") if hangs or is_slow else Verdict(1)


HANG = Finding(Program((tuple(map(Push, range(40))),)), Verdict(0, "hang", "stuck"))


def test_a_violation_that_shows_only_sometimes_is_reduced():
    assert findings.shrink(HANG, Unreliable(), 5, 60).case == Program(((Push(7),),))


def test_a_slow_moment_does_not_pass_for_the_hang():
    slow = Unreliable(lambda case: reducer.size_of(case) < 5)
    reduced = findings.shrink(HANG, slow, 5, 60).case
    assert Push(7) in language.operators_of(reduced)
    assert reducer.size_of(reduced) < 40


class Lucky:
    """In place of a supervisor. Operator 7 clashes beside 9, and without it once in a while."""

    def __init__(self, period):
        self._runs, self._period = 0, period

    def run(self, case, patience):
        operators = language.operators_of(case)
        self._runs += 1
        clashes = Push(7) in operators and (Push(9) in operators or self._runs % self._period == 0)
        return Verdict(0, "mismatch", "clash") if clashes else Verdict(1)


@pytest.mark.parametrize("period", range(5, 12))
def test_what_makes_a_violation_likely_is_kept(period):
    found = Finding(HANG.case, Verdict(0, "mismatch", "clash"))
    assert findings.shrink(found, Lucky(period), 5, 60).case == Program(((Push(7), Push(9)),))


@pytest.mark.parametrize("earlier_runs", [0, 20], ids=["new", "old"])
def test_a_script_tries_new_processes_and_an_old_one(earlier_runs, monkeypatch):
    runs = []

    class Process:
        def run(self, case, patience):
            shows = len(runs) >= 10 and runs.count(self) == earlier_runs
            runs.append(self)
            return Verdict(0, "mismatch", "clash") if shows else Verdict(1)

    monkeypatch.setattr(supervisor, "Supervisor", lambda: contextlib.nullcontext(Process()))
    with pytest.raises(Violation, match="clash"):
        supervisor.reproduce(HANG.case)


def test_a_script_tries_delays_and_changes_nothing_else(monkeypatch):
    def program(first, second):
        group = Group((Push(0, reads=(0,), lingers=first),))
        return Program(((group, Wait((0,))), (Replay((Push(1, lingers=second),)),)), workers=2)

    tried = set()

    def run(self, case, patience):
        tried.add(case)
        return Verdict(1)

    monkeypatch.setattr(supervisor.Supervisor, "run", run)
    supervisor.reproduce(program(0, 1))
    assert tried == {program(first, second) for first in (0, 1500) for second in (1, 1500)}


def test_with_no_time_the_finding_stays_as_it_was():
    assert findings.shrink(HANG, Unreliable(), 5, -1) == HANG


@pytest.mark.parametrize(
    "case",
    [
        *(generate(seed, Sizes(), chaos=seed % 2 == 1, length=200) for seed in range(6)),
        *(Program(((),)), flood.generate(1, None, 3), Soak(1, 2.5)),
    ],
    ids=lambda case: type(case).__name__,
)
def test_a_script_holds_the_very_case(case, monkeypatch):
    reproduced = []
    monkeypatch.setattr(supervisor, "reproduce", reproduced.append)
    exec(listing.script(case), {})
    assert reproduced == [case]


def test_a_script_has_one_statement_on_a_line_and_no_defaults():
    program = Program(((Push(3, "native", writes=(0,)), Wait((0,))),), workers=2)
    assert [line.strip() for line in listing.script(program).splitlines()[6:8]] == [
        'Push(3, kind="native", writes=(0,)),',
        "Wait((0,)),",
    ]
