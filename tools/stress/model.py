"""The contract as sequential code. It imports nothing of the engine's.

The model reads the events of a program whose threads took turns, and runs each operator at its
push. That fixes every value, and which operators ran, failed and were skipped. It fixes what each
wait raises too, but for two cases that the contract leaves open:

- A thread that is owed a failure (F5) may get it from a variable that has been written since.
- A variable without a value (F6) may blame any of the reported failures that kept it so.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from weftline.tools.stress.history import (
    FACTOR,
    MODULUS,
    Counts,
    Event,
    History,
    Scope,
    Violation,
    expect,
)
from weftline.tools.stress.language import (
    Delete,
    Drop,
    Group,
    Program,
    Push,
    Replay,
    Result,
    Wait,
    WaitAll,
    WaitForSelf,
)
from weftline.tools.stress.listing import describe


@dataclass(eq=False)
class Failure:
    operator: Push
    position: int  # In push order.
    scope: Scope
    is_injected: bool  # Otherwise it read a variable that had no value.
    has_future: bool
    is_reported: bool = False
    is_claimed: bool = False  # Its own Future has given it, so nobody is owed it.
    threads_told: set[int | None] = field(default_factory=set)
    groups_told: set[int] = field(default_factory=set)

    def is_due_to(self, scope: Scope) -> bool:
        """F5: it is unreported, or this thread pushed it and has not had it yet."""
        if self.is_claimed:
            return False
        is_pusher = scope.thread is not None and scope.thread == self.scope.thread
        return not self.is_reported or (is_pusher and scope.thread not in self.threads_told)


@dataclass
class Variable:
    is_unwritten: bool = False  # It is `empty`, and no write has succeeded.
    is_immune: bool = False
    is_deleted: bool = False
    value: int = 0
    version: int = 0
    poison: frozenset[Failure] = frozenset()  # As its last writer left it, reported or not.
    ancestry: frozenset[Failure] = frozenset()  # Every failure that it ever depended on.

    @property
    def has_no_value(self) -> bool:
        return self.is_unwritten and bool(self.poison)


class Model:
    def __init__(self, program: Program) -> None:
        self.variables: defaultdict[Hashable, Variable] = defaultdict(Variable)
        for variable in program.empty:
            self.variables[variable].is_unwritten = True
        for variable in program.immune:
            self.variables[variable].is_immune = True
        self.runs: Counter[int] = Counter()
        self.digests: Counter[int] = Counter()
        self.endings: Counter[str] = Counter()
        self._is_naive = program.mode == "naive"
        self._failures: list[Failure] = []
        self._skipped_by: defaultdict[int, set[Failure]] = defaultdict(set)  # For each group.
        self._closed_groups: set[int] = set()
        self._dropped_futures: set[int] = set()

    def step(self, event: Event) -> None:
        """Advance by one event, and raise a `Violation` unless it went as the contract says."""
        match event.statement:
            case Push() | Delete() | Replay():
                self._push(event)
            case Wait() as wait:
                self._wait(event, wait)
            case WaitAll() if event.scope.parent is None:
                self._waitall(event)
            case WaitAll():
                self._judge(event, error="DeadlockError")
            case WaitForSelf(through_child):
                self.endings["completed"] += through_child
                self._judge(event, error="DeadlockError" if through_child else "")
            case Group():
                self._leave_group(event)
            case Result(number):
                self._result(event, number)
            case Drop(number):
                self._dropped_futures.add(number)
            case other:
                raise ValueError(f"only a racing program may have {describe(other)}")

    def _push(self, event: Event) -> None:
        named = (v for operator in event.pushed for v in operator.reads + operator.writes)
        if any(self.variables[variable].is_deleted for variable in named):
            return self._judge(event, error="EngineError")
        known = len(self._failures)
        for operator in event.pushed:
            self._run(operator, event.scope)
        if isinstance(event.statement, Delete):
            self.variables[event.statement.variable].is_deleted = True
        raised = [f for f in self._failures[known:] if self._is_naive and not f.has_future]  # F11.
        self._judge(event, raised)

    def _run(self, operator: Push, scope: Scope) -> None:
        """F3 and F6."""
        reads = [self.variables[variable] for variable in sorted({*operator.reads})]
        writes = [self.variables[variable] for variable in {*operator.writes}]
        inputs = [self.variables["future", number] for number in operator.inputs]
        used = reads + writes + inputs
        poison = {f for variable in used for f in variable.poison if not f.is_reported}
        lacks_input = not poison and any(variable.has_no_value for variable in reads + inputs)
        runs = operator.always or not (poison or lacks_input)

        digest = self._compute(operator, reads, writes, inputs) if runs else 0
        if operator.future:
            future = self.variables["future", operator.number] = Variable(True, value=digest)
            writes.append(future)

        if lacks_input or (runs and operator.fails):
            self.endings["failed"] += 1
            is_injected = runs and operator.fails
            failure = Failure(operator, len(self._failures), scope, is_injected, operator.future)
            self._failures.append(failure)
            poison.add(failure)
        elif runs:
            self.endings["completed"] += 1
            for variable in writes:
                variable.version += 1
                variable.is_unwritten = variable.has_no_value and any(variable is v for v in reads)
        else:
            self.endings["skipped"] += 1
            if scope.groups:
                self._skipped_by[scope.groups[-1]] |= poison

        ancestry = frozenset(poison).union(*(variable.ancestry for variable in used))
        for variable in writes:
            if not variable.is_immune:
                variable.poison, variable.ancestry = frozenset(poison), ancestry

    def _compute(
        self, operator: Push, reads: list[Variable], writes: list[Variable], inputs: list[Variable]
    ) -> int:
        digest = (operator.number + 1 + sum(future.value for future in inputs)) % MODULUS
        for variable in reads:
            digest = (digest * FACTOR + variable.value) % MODULUS
        for variable in writes:
            variable.value = (variable.value * FACTOR + digest) % MODULUS
        self.runs[operator.number] += 1
        self.digests[operator.number] += digest
        return digest

    def _wait(self, event: Event, wait: Wait) -> None:
        """F5, and F6's variables without a value."""
        variables = [self.variables[variable] for variable in wait.variables]
        if any(variable.is_deleted for variable in variables):
            return self._judge(event, error="EngineError")
        due = _in_order(f for v in variables for f in v.poison if f.is_due_to(event.scope))
        voiding = _in_order(f for v in variables if v.is_unwritten for f in v.poison)
        expected = (due or voiding)[:1]
        allowed = _in_order(
            failure
            for variable in variables
            for failure in variable.ancestry
            if failure.is_reported and failure.is_due_to(event.scope)
            if not due or failure.position < due[0].position
        )
        if not due:
            allowed += (f for v in variables if v.has_no_value for f in v.ancestry)
        for failure in [*allowed, *expected]:
            if event.failures == (failure.operator.number,):
                expected = [failure]
                break
        self._judge(event, expected)
        values = tuple(variable.value for variable in variables)
        expect(f"the values after {describe(wait)}", event.values, values)

    def _waitall(self, event: Event) -> None:
        """F4."""
        unowned = [f for f in self._failures if not self._is_with_future(f) and not self._group(f)]
        due = [failure for failure in unowned if failure.is_due_to(event.scope)]
        self._judge(event, due)

    def _leave_group(self, event: Event) -> None:
        """F8."""
        group = event.scope.groups[-1]
        own = {f for f in self._failures if self._group(f) == group and not self._is_with_future(f)}
        reached = {failure for failure in own if not failure.is_claimed} | self._skipped_by[group]
        due = [failure for failure in reached if group not in failure.groups_told]
        self._judge(event, due)
        self._closed_groups.add(group)

    def _result(self, event: Event, number: int) -> None:
        """F9."""
        future = self.variables["future", number]
        expected = _in_order(future.poison)[:1]
        if expected and expected[0].operator.number in event.failures:  # Of all the cause's notes.
            event = replace(event, failures=(expected[0].operator.number,), causes=event.causes[:1])
        self._judge(event, expected)
        for failure in expected:
            failure.is_claimed |= failure.operator.number == number
        if not future.poison:
            expect(f"the result of operator {number}", event.values, (future.value,))

    def _is_with_future(self, failure: Failure) -> bool:
        return failure.has_future and failure.operator.number not in self._dropped_futures

    def _group(self, failure: Failure) -> int | None:
        """The open group that owns it."""
        groups = failure.scope.groups
        return groups[-1] if groups and groups[-1] not in self._closed_groups else None

    def _judge(self, event: Event, failures: Iterable[Failure] = (), error: str = "") -> None:
        """The event must have raised just these, and that reports them."""
        failures = _in_order(failures)
        expected = tuple(failure.operator.number for failure in failures)
        if (event.error, event.failures, event.cancelled) != (error, expected, 0):
            seen = event.error or ("CancelledError" if event.cancelled else "")
            raise Violation(
                f"{describe(event.statement)} raised {_outcome(seen, event.failures)}, "
                f"expected {_outcome(error, expected)}"
            )
        for failure, cause in zip(failures, event.causes, strict=True):
            if failure.is_injected and failure.operator.kind == "callable":
                number = failure.operator.number
                expect(f"the cause of operator {number}'s failure", cause, f"injected in {number}")
            failure.is_reported = True
            failure.threads_told.add(event.scope.thread)
            failure.groups_told.update(event.scope.groups)


def check(program: Program, history: History) -> None:
    """Raise a `Violation` unless the history is the model's."""
    model = Model(program)
    for event in history.events:
        model.step(event)
    for number, trace in history.traces.items():
        expect(f"the runs of operator {number}", trace.runs, model.runs[number])
    for number, trace in history.traces.items():
        expect(f"the hash of what operator {number} read", trace.digests, model.digests[number])
    for number, value in history.values.items():
        variable = model.variables[number]
        expect(f"the value of variable {number}", value, variable.value)
        if not variable.is_deleted:
            expect(f"the version of variable {number}", history.versions[number], variable.version)
    expect("stats()", history.counts, Counts(**model.endings))


def _in_order(failures: Iterable[Failure]) -> list[Failure]:
    return sorted(set(failures), key=lambda failure: failure.position)


def _outcome(error: str, failures: tuple[int, ...]) -> str:
    blamed = f"the failures of operators {list(failures)}" if failures else ""
    return " with ".join(filter(None, [error, blamed])) or "nothing"
