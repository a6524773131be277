"""O1 and F2 to F6 over random programs, against a serial run."""

import collections
import contextlib
import functools
import random

import pytest

from tests.engine.harness import TIMEOUT, WORKER_COUNTS, Gate, counts, reported_by
from tests.engine.programs import Machine, apply, random_program, random_step
from weftline.engine import OperatorError, Var

LENGTH = 10_000
ENGINES = [*({"workers": workers} for workers in WORKER_COUNTS), {"mode": "naive"}]


def run_serially(steps, variables):
    cells, trace = [0] * variables, [0] * len(steps)
    for step in steps:
        apply(step, cells, trace)
    return cells, trace


@functools.cache
def program_and_result(seed, variables):
    steps = random_program(seed, LENGTH, variables)
    return steps, run_serially(steps, variables)


def test_swapping_any_two_neighbours_that_conflict_changes_the_result():
    steps = random_program(0, 150, 4)
    expected = run_serially(steps, 4)
    for at in range(len(steps) - 1):
        a, b = steps[at : at + 2]
        conflict = {*a.writes} & {*b.reads, *b.writes} or {*b.writes} & {*a.reads}
        swapped = [*steps[:at], b, a, *steps[at + 2 :]]
        assert (run_serially(swapped, 4) != expected) == bool(conflict)


@pytest.mark.parametrize("options", ENGINES, ids=str)
@pytest.mark.parametrize(("seed", "size", "is_held_back"), [(1, 12, False), (2, 200, True)])
def test_a_random_program_gives_the_serial_result(open_engine, options, seed, size, is_held_back):
    steps, expected = program_and_result(seed, size)
    engine, variables = open_engine(**options), [Var() for _ in range(size)]
    machine = Machine(engine, variables, LENGTH)
    # Workers keep up with the pusher, so without a gate few operators would be ready together.
    gate = Gate(engine, writes=variables) if is_held_back and "workers" in options else None
    for step in steps:
        machine.push(step)
    if gate:
        gate.open()
    engine.waitall(TIMEOUT)
    assert (machine.cells.tolist(), machine.trace.tolist()) == expected
    writes = collections.Counter(at for step in steps for at in set(step.writes))
    assert [v.version - bool(gate) for v in variables] == [writes[at] for at in range(size)]


class Model:
    """The rules for failure, as sequential code. A failure is the number of its step."""

    def __init__(self, empty, immune):
        size = len(empty)
        self.cells, self.trace, self.versions = [0] * size, [0] * LENGTH, [0] * size
        self.unwritten, self.immune = [*empty], immune
        self.poison = [set() for _ in range(size)]
        self.unreported = set()
        self.completed = self.failed = self.skipped = 0

    def has_no_value(self, at):
        return self.unwritten[at] and bool(self.poison[at])

    def push(self, step):
        inherited = self.unreported_on(step.reads + step.writes)
        lacks_input = not inherited and any(map(self.has_no_value, step.reads))
        runs = step.options["always"] or not (inherited or lacks_input)
        if runs:
            with contextlib.suppress(ValueError):
                apply(step, self.cells, self.trace)
            self.completed += step.kind == "async"  # The operator that calls its `done`.
        if lacks_input or (runs and step.fails):
            self.failed += 1
            self.unreported.add(step.number)
            inherited.add(step.number)
        elif runs:
            self.completed += 1
            for at in set(step.writes):
                self.versions[at] += 1
                self.unwritten[at] = at in step.reads and self.has_no_value(at)
        else:
            self.skipped += 1
        for at in step.writes:
            self.poison[at] = set() if self.immune[at] else inherited

    def unreported_on(self, places):
        return self.unreported & set().union(*(self.poison[at] for at in places))

    def wait(self, places):
        """Each outcome that the rules allow."""
        if found := self.unreported_on(places):
            self.unreported.remove(min(found))
            return [[str(min(found))]]
        causes = [cause for at in places if self.unwritten[at] for cause in self.poison[at]]
        return [[str(cause)] for cause in causes] or [[]]

    def waitall(self):
        reported, self.unreported = sorted(self.unreported), set()
        return [*map(str, reported)]


@pytest.mark.parametrize("options", ENGINES, ids=str)
@pytest.mark.parametrize("seed", [3, 4])
def test_a_random_program_with_failures_follows_the_model(open_engine, options, seed):
    engine, rng, size = open_engine(**options), random.Random(seed), 40
    empty, immune = [at % 2 == 0 for at in range(size)], [at % 7 == 0 for at in range(size)]
    variables = [Var(empty=e, poison=not i) for e, i in zip(empty, immune, strict=True)]
    machine, model = Machine(engine, variables, LENGTH), Model(empty, immune)
    retired, raising_waits = [], 0

    for number in range(LENGTH):
        step = random_step(rng, number, size, failures=0.03, always=0.1)
        model.push(step)
        raised = []
        try:
            machine.push(step)
        except OperatorError as error:
            raised = [each.name for each in (error, *error.others)]
        assert raised == (model.waitall() if "mode" in options else []), step

        chance = rng.random()
        if chance < 0.01:
            assert reported_by(engine.waitall) == model.waitall(), step
        elif chance < 0.08:
            places = rng.sample(range(size), rng.randint(1, 3))
            wait = functools.partial(engine.wait, write=rng.random() < 0.3)
            outcome = reported_by(wait, *(variables[at] for at in places))
            assert outcome in model.wait(places), step
            assert all(machine.cells[at] == model.cells[at] for at in places), step
            raising_waits += bool(outcome)
        elif chance < 0.12:  # Without new variables, none would stay empty for long.
            at = rng.randrange(size)
            assert reported_by(functools.partial(engine.wait, write=True), variables[at]) in (
                model.wait([at])
            ), step
            retired.append((variables[at].version, model.versions[at]))
            variables[at] = Var(empty=True, poison=not immune[at])
            model.unwritten[at], model.poison[at], model.versions[at] = True, set(), 0

    assert reported_by(engine.waitall) == model.waitall()
    assert (machine.cells.tolist(), machine.trace.tolist()) == (model.cells, model.trace)
    assert [v.version for v in variables] == model.versions
    assert all(actual == expected for actual, expected in retired)
    assert counts(engine) == (model.completed, model.failed, model.skipped)
    assert raising_waits > 0
