"""The model and the audit on histories made by hand, which they must accept or refuse."""

import ast
import dataclasses
import inspect
import itertools
import types

import numpy as np
import pytest

from weftline.engine import Engine
from weftline.tools.stress import audit, driver, flood, history, language, listing, model
from weftline.tools.stress.generator import Sizes, generate
from weftline.tools.stress.history import Counts, Event, Scope, Violation
from weftline.tools.stress.language import (
    Delete,
    Drop,
    Group,
    Program,
    Push,
    Result,
    Wait,
    WaitAll,
)

MAIN, OTHER, IN_GROUP = Scope(0), Scope(1), Scope(0, (1,))
FAILS = Push(0, "native", writes=(0,), fails=True)


class Story:
    """Feeds the model events. Each wait comes with the failures that it is said to have raised."""

    def __init__(self, **traits):
        self.model, self._ticks = model.Model(Program((), **traits)), itertools.count(1)

    def push(self, *operators, scope=MAIN, **outcome):
        for operator in operators:
            pushed = language.finalizer_of(operator) if isinstance(operator, Delete) else operator
            self.tell(operator, scope=scope, pushed=(pushed,), **outcome)

    def tell(self, statement, *failures, scope=MAIN, **fields):
        if isinstance(statement, Wait):
            values = tuple(self.model.variables[v].value for v in statement.variables)
            fields.setdefault("values", values)
        ticks, causes = (next(self._ticks), next(self._ticks)), ("",) * len(failures)
        self.model.step(Event(statement, scope, *ticks, failures=failures, causes=causes, **fields))

    def only(self, statement, *failures, scope=MAIN):
        """The model takes this outcome, and not one with a failure more or fewer."""
        for wrong in [(*failures, 99), *([failures[1:], failures[:-1]] if failures else [])]:
            with pytest.raises(Violation):
                self.tell(statement, *wrong, scope=scope)
        self.tell(statement, *failures, scope=scope)

    def ran(self):
        return sorted(self.model.runs)


@pytest.mark.parametrize("module", [model, history, language, listing])
def test_the_model_shares_no_code_with_the_engine(module):
    nodes = list(ast.walk(ast.parse(inspect.getsource(module))))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    allowed = {each.__name__ for each in (history, language, listing)}
    assert {name for name in imported if name.startswith("weftline")} <= allowed


def test_swapping_two_neighbours_changes_the_result_exactly_if_they_conflict():
    def result(operators):
        story = Story()
        story.push(*operators)
        return story.model.digests, {n: v.value for n, v in story.model.variables.items()}

    plain = flood.operators_of(flood.Flood(0, 0, variables=4))[:100]
    expected = result(plain)
    for at, (a, b) in enumerate(itertools.pairwise(plain)):
        conflict = {*a.writes} & {*b.reads, *b.writes} or {*b.writes} & {*a.reads}
        assert (result([*plain[:at], b, a, *plain[at + 2 :]]) != expected) == bool(conflict)


def test_poison_skips_dependents_but_not_always_operators_or_through_immune_variables():
    story = Story(immune=(3,))
    story.push(FAILS, Push(1, reads=(0,), writes=(1, 3)), Push(2, reads=(3,)))
    story.push(Push(3, reads=(1,), writes=(2,), always=True), Push(4, reads=(2,)))
    assert story.ran() == [0, 2, 3]
    assert Counts(**story.model.endings) == Counts(completed=2, failed=1, skipped=2)


def test_a_wait_reports_one_failure_and_waitall_the_rest():
    story = Story()
    story.push(FAILS, Push(1, "native", writes=(1,), fails=True), Push(2, "native", fails=True))
    story.push(Push(3, reads=(1, 0), writes=(2,)))
    story.only(Wait((2,)), 0)
    story.push(Push(4, reads=(0,)), Push(5, reads=(2,)))
    story.only(WaitAll(), 1, 2)
    story.only(WaitAll())
    assert story.ran() == [0, 1, 2, 4]


def test_a_pusher_is_owed_a_failure_that_another_thread_reported():
    story = Story()
    story.push(FAILS)
    story.only(WaitAll(), 0, scope=OTHER)
    story.only(Wait((0,)), scope=OTHER)
    story.only(Wait((0,)), 0)
    story.only(WaitAll())


def test_a_variable_without_a_value_raises_until_it_is_written():
    story = Story(empty=(0,))
    story.push(FAILS)
    story.only(WaitAll(), 0)
    story.only(Wait((0,)), 0)
    story.push(Push(1, reads=(0,)), Push(2, writes=(0,)))
    story.only(Wait((0,)))
    story.only(WaitAll(), 1)
    assert story.ran() == [0, 2]


def test_a_group_raises_its_own_failures_and_those_that_skipped_its_operators():
    story = Story()
    story.push(FAILS, Push(1, "native", fails=True))
    story.push(Push(2, reads=(0,)), Push(3, "native", fails=True), scope=IN_GROUP)
    story.only(WaitAll(), 0, 1, scope=OTHER)
    story.only(Group(()), 0, 3, scope=IN_GROUP)


def test_a_future_keeps_its_failure_until_it_is_dropped():
    story = Story()
    story.push(*(Push(number, "kernel", fails=True, future=True) for number in range(2)))
    story.only(WaitAll())
    for _ in range(2):
        with pytest.raises(Violation):
            story.tell(Result(0))
        story.tell(Result(0), 0)
    story.tell(Drop(1))
    story.only(WaitAll(), 1)


def test_a_pusher_is_not_owed_what_the_future_has_given_to_another_thread():
    story = Story()
    story.push(dataclasses.replace(FAILS, kind="kernel", future=True))
    story.tell(Result(0), 0, scope=OTHER)
    story.only(Wait((0,)))


def test_a_deleted_variable_is_refused():
    story = Story()
    story.push(Delete(0, 0))
    with pytest.raises(Violation, match="expected EngineError"):
        story.push(Push(1, reads=(0,)))
    story.push(Push(1, reads=(0,)), error="EngineError")
    assert story.ran() == [0]


def test_a_wrong_value_after_a_wait_is_refused():
    story = Story()
    story.push(Push(0, writes=(0,)))
    with pytest.raises(Violation, match="the values after"):
        story.tell(Wait((0,)), values=(0,))


def test_the_compiled_model_agrees_with_the_general_one():
    case = flood.Flood(seed=11, length=6000, variables=16)
    compiled = flood.SerialModel(operators := flood.operators_of(case), case.variables)
    story = Story(immune=flood.as_program(case).immune)
    for order in flood.stretches_of(case):
        story.push(*(dataclasses.replace(operators[at], kind="native") for at in order))
        story.tell(WaitAll(), *compiled.run(order))
    assert compiled.counts == Counts(**story.model.endings)
    assert min(compiled.counts) > 0
    general = [story.model.variables[v] for v in range(case.variables)]
    assert np.array_equal(compiled.variables[:, :2], [(v.value, v.version) for v in general])


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda pushes: pushes[1:], "the runs of operator"),
        (lambda pushes: [*pushes[:50][::-1], *pushes[50:]], "the hash of what was read"),
    ],
    ids=["lost", "out of order"],
)
def test_a_flood_notices_an_engine_that_goes_wrong(spoil, complaint):
    pushes = []

    def waitall():
        for args, options in spoil(pushes):
            engine.push(*args, **options)
        engine.waitall()

    with Engine(workers=2) as engine:
        faulty = types.SimpleNamespace(
            push=lambda *args, **options: pushes.append((args, options)),
            waitall=waitall,
            stats=engine.stats,
        )
        with pytest.raises(Violation, match=complaint):
            flood.run_on(faulty, flood.Flood(seed=0, length=100, variables=4))


STATEMENTS = (
    *(Push(0, writes=(0,)), Push(1, reads=(0,)), Push(2, writes=(0,)), Wait((0,))),
    *(Push(3, writes=(1,), fails=True), Push(4, reads=(1,)), WaitAll()),
)


@pytest.fixture
def seen():
    """A true history of those statements, for a test to falsify."""
    with driver.open_engine(program := Program((STATEMENTS,))) as engine:
        seen = driver.Driver(engine, program).run()
    for check in (model.check, audit.check):
        check(program, seen)
    audit.check_waits(seen)
    return seen


def retrace(seen, number, /, **fields):
    seen.traces[number] = seen.traces[number]._replace(**fields)


def lose_the_error(seen):
    for event in seen.events:
        event.failures = event.causes = ()


def run_the_skipped(seen):
    retrace(seen, 4, runs=1, seen={1: 1})
    seen.counts = Counts(4, 1, 0)


def skip_the_sound(seen):
    retrace(seen, 1, runs=0)
    seen.counts = Counts(2, 1, 2)


@pytest.mark.parametrize(
    ("falsify", "complaint"),
    [
        (lambda seen: retrace(seen, 1, runs=2), "ran 2 times"),
        (lambda seen: retrace(seen, 1, seen={0: 2}), "no order of pushes"),
        (lambda seen: retrace(seen, 2, seen={0: 0}), "each writer of variable 0"),
        (lambda seen: setattr(seen, "counts", Counts(3, 1, 0)), "5 operators were pushed"),
        (lambda seen: setattr(seen.events[3], "error", "TimeoutError"), "raised TimeoutError"),
        (lambda seen: setattr(seen.events[3], "failures", (0,)), "0 succeeded"),
        (lambda seen: setattr(seen.events[3], "cancelled", 1), "nothing was cancelled"),
        (lose_the_error, "no wait raised that"),
        (run_the_skipped, "had poisoned variable 1"),
        (skip_the_sound, "1 never ran"),
    ],
)
def test_the_audit_refuses_a_falsified_history(seen, falsify, complaint):
    falsify(seen)
    with pytest.raises(Violation, match=complaint):
        audit.check(Program((STATEMENTS,)), seen)


@pytest.mark.parametrize(
    ("falsify", "complaint"),
    [
        (lambda seen: retrace(seen, 1, digests=0), "what operator 1 read"),
        (lambda seen: seen.values.update({0: 0}), "the value of variable 0"),
        (lambda seen: seen.versions.update({1: 1}), "the version of variable 1"),
        (lambda seen: setattr(seen, "counts", Counts(3, 2, 0)), "stats"),
        (lambda seen: setattr(seen.events[6], "causes", ("other",)), "the cause of operator 3"),
        (lose_the_error, "raised nothing"),
        (run_the_skipped, "the runs of operator 4"),
    ],
)
def test_the_model_refuses_a_falsified_history(seen, falsify, complaint):
    falsify(seen)
    with pytest.raises(Violation, match=complaint):
        model.check(Program((STATEMENTS,)), seen)


def test_a_wait_that_ends_early_is_refused(seen):
    seen.events[3].runs[seen.traces[2].row] = 0
    with pytest.raises(Violation, match="ended before operator 2"):
        audit.check_waits(seen)


def test_the_generator_uses_the_whole_language():
    programs = [generate(seed, Sizes(), chaos=True, length=300) for seed in range(40)]
    statements = [each for program in programs for each in language.statements_of(program)]
    assert {type(each) for each in statements} == set(language.Statement.__args__)
    assert {each.kind for each in statements if isinstance(each, Push)} == set(language.KINDS)
    for kind in language.Statement.__args__:
        for field in dataclasses.fields(kind):
            found = {getattr(each, field.name) for each in statements if type(each) is kind}
            assert len(found) > 1 or field.name == "times", (kind, field.name)
