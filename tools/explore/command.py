"""Explores the chosen cases one after another, and prints what each search found."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from weftline.engine import core
from weftline.jit.errors import Location
from weftline.tools import output
from weftline.tools.explore.cases import CASES
from weftline.tools.explore.explorer import IS_SUPPORTED, Explorer
from weftline.tools.explore.findings import Outcome, describe
from weftline.tools.usage import UsageError

_ROW = "{:{width}}  {:>11}  {:>11}  {:>8}  {}"


def run(arguments: argparse.Namespace) -> int:
    names = [*dict.fromkeys(arguments.case or CASES)]
    if unknown := [name for name in names if name not in CASES]:
        raise UsageError(f"there is no case {unknown[0]!r}; the cases are {', '.join(CASES)}")
    if arguments.list:
        output.facts((name, CASES[name].__doc__ or "") for name in names)
        return 0
    if not IS_SUPPORTED:
        raise UsageError("the explorer runs only on x86-64")

    explorer, outcomes = Explorer(CASES[name] for name in names), []
    width = max(map(len, [*names, "case"]))
    print(_ROW.format("case", "schedules", "states", "time", "result", width=width), flush=True)
    for name in names:
        outcome = explorer.explore(CASES[name], arguments.bound, arguments.max_states)
        outcomes.append(outcome)
        figures = f"{outcome.schedules:,}", f"{outcome.states:,}", output.duration(outcome.seconds)
        print(
            _ROW.format(name, *figures, _result(outcome, arguments.bound), width=width), flush=True
        )
        if outcome.violation:
            output.quote(str(explorer.simplest_violation(CASES[name], outcome.violation)))

    _show_coverage(outcomes, in_full=arguments.unreached)
    violations = sum(outcome.violation is not None for outcome in outcomes)
    print(f"{sum(outcome.schedules for outcome in outcomes)} schedules, {violations} violations")
    return 0 if all(outcome.passed for outcome in outcomes) else 1


def _result(outcome: Outcome, bound: int | None) -> str:
    if outcome.violation:
        return "VIOLATION"
    if outcome.was_cut_short:
        return "GIVEN UP: raise --max-states, or set a --bound"
    if not outcome.passed:
        return "NO SCHEDULE ENDS"
    return "ok, exhaustive" if bound is None else f"ok, within bound {bound}"


def _show_coverage(outcomes: Iterable[Outcome], *, in_full: bool) -> None:
    reached: dict[Location, bool] = {}
    for outcome in outcomes:
        for where, was_reached in outcome.reached.items():
            if Path(where.filename).parent == Path(core.__file__).parent:
                reached[where] = was_reached or reached.get(where, False)
    print(
        f"\nRan {sum(reached.values())} of the {len(reached)} core statements that were compiled."
    )
    for where in sorted(reached, key=lambda where: (where.filename, where.line)):
        if in_full and not reached[where]:
            print(f"  {describe(where)}")
