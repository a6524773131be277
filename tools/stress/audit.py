"""The checks that hold whatever order the pushes took, for threads that race and for chaos.

Nothing here knows that order. It asks whether there is one that explains what the operators saw,
and whether every operator and every failure is accounted for.
"""

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Iterator

from weftline.tools.stress.history import Event, History, Violation, expect
from weftline.tools.stress.language import (
    Cancel,
    Delete,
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

_INTERRUPTED = "KeyboardInterrupt"

Pushes = list[tuple[Push, Event]]


def check(program: Program, history: History) -> None:
    try:
        _check_all(program, history)
    except Violation as violation:
        if places := {event.place for event in history.events if event.error == _INTERRUPTED}:
            raise Violation(f"{violation}\nCtrl-C landed at {', '.join(sorted(places))}") from None
        raise


def _check_all(program: Program, history: History) -> None:
    pushes = _pushes(history)
    _check_errors(history)
    _check_accounts(program, history, pushes)
    _check_failures(history, pushes)
    ran = [(operator, event) for operator, event in pushes if history.traces[operator.number].runs]
    writers = _writers(history, ran)
    _check_order(history, ran, writers)
    _check_poison(program, history, ran, writers)


def check_waits(history: History) -> None:
    """O6, F8 and F9: when a wait ended, so had every operator that it covers."""
    pushes = _pushes(history)
    for wait in history.events:
        if wait.error or not wait.runs:
            continue
        for operator in _covered_by(wait, pushes):
            trace = history.traces[operator.number]
            if wait.runs[trace.row] != trace.runs:
                raise Violation(
                    f"{describe(wait.statement)} ended before operator {operator.number} had"
                )


def _pushes(history: History) -> Pushes:
    return [(operator, event) for event in history.events for operator in event.pushed]


def _covered_by(wait: Event, pushes: Pushes) -> Iterator[Push]:
    match wait.statement:
        case Wait(variables, write) if wait.scope.parent is None:
            named = set(variables)
            for operator, event in pushes:
                used = operator.writes + operator.reads if write else operator.writes
                if event.ended < wait.began and not named.isdisjoint(used):
                    yield operator
        case WaitAll():
            yield from (each for each, event in pushes if _root(event).ended < wait.began)
        case Group():
            yield from (each for each, event in pushes if event.scope.groups == wait.scope.groups)
        case Result(number):
            yield from (each for each, _ in pushes if each.number == number)


def _root(event: Event) -> Event:
    while event.scope.parent is not None:
        event = event.scope.parent
    return event


def _check_errors(history: History) -> None:
    """Each call raised only what it had reason to."""
    deletions = {
        event.statement.variable: event.began
        for event in reversed(history.events)
        if isinstance(event.statement, Delete)
    }
    for event in history.events:
        statement, is_inside = event.statement, event.scope.parent is not None
        named = [v for operator in event.pushed for v in operator.reads + operator.writes]
        named += statement.variables if isinstance(statement, Wait) else ()
        allowed = {"", _INTERRUPTED}
        if any(deletions.get(variable, event.ended) < event.ended for variable in named):
            allowed.add("EngineError")
        if isinstance(statement, Wait | WaitAll | Result) and statement.timeout is not None:
            allowed.add("TimeoutError")
        if is_inside and isinstance(statement, Wait | Group | Result):
            allowed.add("DeadlockError")
        if isinstance(statement, Group) and statement.raises:
            allowed = {"Abandoned", _INTERRUPTED}
        if statement == WaitForSelf(through_child=True) or (is_inside and statement == WaitAll()):
            allowed = {"" if event.cancelled else "DeadlockError", "DeadlockError"}
        if event.error not in allowed:
            raised = f"{event.error} at {event.place}" if event.error else "nothing"
            raise Violation(f"{describe(statement)} raised {raised}")


def _may_have_cancelled(history: History) -> bool:
    return any(
        isinstance(statement := event.statement, Cancel)
        or (isinstance(statement, Group) and (statement.cancels or event.error))
        for event in history.events
    )


def _check_accounts(program: Program, history: History, pushes: Pushes) -> None:
    """Every operator ran once, or else was refused, skipped or cancelled."""
    runs = {number: trace.runs for number, trace in history.traces.items()}
    queued = {operator.number: operator for operator, event in pushes if not event.error}
    doubtful = {operator.number for operator, event in pushes if event.error == _INTERRUPTED}
    for number, count in runs.items():
        if count > (number in queued or number in doubtful):
            raise Violation(f"operator {number} ran {count} times, more than it was pushed")

    probes = sum(event.statement == WaitForSelf(through_child=True) for event in history.events)
    least = len(queued) + probes + sum(runs[number] for number in doubtful)
    if not least <= sum(history.counts) <= len(queued) + probes + len(doubtful):
        raise Violation(f"{least} operators were pushed, but stats() has {history.counts}")

    may_have_cancelled = _may_have_cancelled(history)
    if not may_have_cancelled and any(event.cancelled for event in history.events):
        raise Violation("a wait raised CancelledError, but nothing was cancelled")
    if not (may_have_cancelled or program.empty or any(each.inputs for each, _ in pushes)):
        failed = sum(runs[operator.number] for operator, _ in pushes if operator.fails)
        seen = history.counts.completed, history.counts.failed
        expect(
            "completed and failed in stats()", seen, (sum(runs.values()) + probes - failed, failed)
        )

    # A variable can carry poison only if one of its writers failed, did not run or passed it on.
    suspect = {
        variable
        for operator, _ in pushes
        if operator.fails or operator.always or not runs[operator.number]
        for variable in operator.writes
    }.difference(program.immune)
    for number, operator in queued.items():
        has_met_poison = operator.inputs or not suspect.isdisjoint(operator.reads + operator.writes)
        has_excuse = may_have_cancelled or (history.counts.failed and has_met_poison)
        if not runs[number] and (operator.always or not has_excuse):
            raise Violation(f"operator {number} never ran, and nothing explains that")


def _check_failures(history: History, pushes: Pushes) -> None:
    """No failure was lost, and none was made up."""
    blamed = {number for event in history.events for number in event.failures}
    for operator, _ in pushes:
        number, has_run = operator.number, history.traces[operator.number].runs
        if has_run and operator.fails and number not in blamed:
            raise Violation(f"operator {number} failed, and no wait raised that")
        if has_run and not (operator.fails or operator.always) and number in blamed:
            raise Violation(f"operator {number} succeeded, yet a wait raised its failure")


def _writers(history: History, ran: Pushes) -> dict[int, list[Push]]:
    """Each variable's writers, in the order that they ran."""
    writers = defaultdict(list)
    for operator, _ in ran:
        for variable in set(operator.writes):
            writers[variable].append((history.traces[operator.number].seen[variable], operator))
    for variable, found in writers.items():
        found.sort(key=lambda pair: pair[0])
        what = f"the writes that came before each writer of variable {variable}"
        expect(what, [seen for seen, _ in found], list(range(len(found))))
    return {variable: [operator for _, operator in found] for variable, found in writers.items()}


def _check_order(history: History, ran: Pushes, writers: dict[int, list[Push]]) -> None:
    """O1 and O3: one order agrees with what each operator saw, and with when each was pushed.

    The nodes are operators, and ticks as negative numbers. Each push lies between its two ticks.
    """
    order: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    ticks = sorted({tick for _, event in ran for tick in (event.began, event.ended)})
    for earlier, later in itertools.pairwise(ticks):
        order.add(-later, -earlier)
    for (earlier_push, event), (later_push, same) in itertools.pairwise(ran):
        if event is same and isinstance(event.statement, Replay):
            order.add(later_push.number, earlier_push.number)
    for operator, event in ran:
        order.add(operator.number, -event.began)
        order.add(-event.ended, operator.number)
        for variable, seen in history.traces[operator.number].seen.items():
            chain = writers.get(variable, [])
            if seen:
                order.add(operator.number, chain[seen - 1].number)
            if seen < len(chain) and variable not in operator.writes:
                order.add(chain[seen].number, operator.number)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        cycle = sorted({node for node in error.args[1] if node >= 0})
        raise Violation(f"no order of pushes explains what operators {cycle} saw") from None


def _check_poison(
    program: Program, history: History, ran: Pushes, writers: dict[int, list[Push]]
) -> None:
    """F3 and F6: an operator ran on what a failed one wrote only if that may have been reported."""
    earliest_report: dict[int, int] = {}
    for event in sorted(history.events, key=lambda event: event.began):
        for number in event.failures:
            earliest_report.setdefault(number, event.began)
    for operator, event in ran:
        for variable, seen in history.traces[operator.number].seen.items():
            if operator.always or variable in program.immune or not seen:
                continue
            writer = writers[variable][seen - 1]
            if writer.fails and earliest_report[writer.number] > event.ended:
                raise Violation(
                    f"operator {operator.number} ran, though the unreported failure of operator "
                    f"{writer.number} had poisoned variable {variable}"
                )
