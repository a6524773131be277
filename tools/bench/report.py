"""Results as a table for people, and as JSON for programs."""

import collections
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from weftline.tools.bench.harness import OURS
from weftline.tools.bench.results import MET, MISSED, PEER_MISSING, CaseResult, RowResult, Samples
from weftline.tools.bench.rig import Row

_PIPED_WIDTH = 100
_FAILED = "failed"
_STYLES = {MET: "green", MISSED: "bold red", PEER_MISSING: "yellow", _FAILED: "bold red"}


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def show_rows(rows: Sequence[Row]) -> None:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(row.name, row.summary)
    _console().print(table)


def show_results(results: Sequence[RowResult], setting: dict[str, Any], *, verbose: bool) -> None:
    console = _console()
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("row and case", overflow="fold")
    table.add_column(OURS, justify="right", no_wrap=True)
    table.add_column("peer", overflow="fold")
    for heading in ("its cost", "ratio"):
        table.add_column(heading, justify="right", no_wrap=True)
    for heading in ("goal", "verdict"):
        table.add_column(heading, no_wrap=True)
    for result in results:
        cases = result.everything if verbose else result.headline
        title = result.name
        if len(cases) < len(result.cases):
            title += f", worst of {len(result.cases)}"
        table.add_row(Text(title, "bold"), *[""] * 5, _verdict(result.error and _FAILED))
        for case in cases:
            for *cells, verdict in _lines(case, verbose):
                if console.options.ascii_only:
                    cells = [cell.replace("µ", "u") for cell in cells]
                table.add_row(*cells, _verdict(verdict))

    hardware = setting["hardware"]
    console.print(f"{hardware['cpu']}; {setting['workers']} workers; medians of interleaved rounds")
    console.print()
    console.print(table)
    console.print()
    for note in _notes(results, setting):
        console.print(note, soft_wrap=True)


def _verdict(verdict: str | None) -> Text:
    return Text(verdict or "", _STYLES.get(verdict or "", ""))


def _lines(case: CaseResult, verbose: bool) -> Iterator[list[str]]:
    lines = []
    if case.limit is not None:
        goal = f"at most {_cost(case.limit, case.unit, trim=True)}"
        share = f"{_digits(case.ours.median / case.limit)}x limit"
        is_finite = math.isfinite(case.ours.median)
        lines.append(["", "", share if is_finite else "", goal, case.limit_verdict or ""])
    for each in case.comparisons:
        cost = _cost(each.best.median, case.unit) if each.best else "-"
        goal = each.goal.text if each.goal else ""
        lines.append([each.peer, cost, _ratio(each.ratio), goal, each.verdict or ""])
    lead = [f"  {case.label}", _cost(case.ours.median, case.unit)]
    for line in lines or [[""] * 5]:
        yield lead + line
        lead = ["", ""]
    if verbose:
        yield from _ranges(case)


def _ranges(case: CaseResult) -> Iterator[list[str]]:
    """The best and worst round of each contender, with the median of each set-up of a peer."""
    contenders = [(OURS, case.ours)]
    for each in case.comparisons:
        several = len(each.setups) > 1
        contenders += [(name if several else each.peer, x) for name, x in each.setups.items()]
    for name, samples in contenders:
        low, high = (_cost(pick(samples.values), case.unit) for pick in (min, max))
        median = _cost(samples.median, case.unit)
        yield ["", "", f"  {name}", median, f"from {low}", f"to {high}", ""]


def _digits(value: float) -> str:
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def _cost(value: float, unit: str, *, trim: bool = False) -> str:
    if math.isinf(value):
        return "never"
    if unit == "s":
        scales = (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
        unit, scale = next((each for each in scales if value >= each[1]), ("ns", 1e-9))
        value /= scale
    return f"{value:g} {unit}" if trim else f"{_digits(value)} {unit}"


def _ratio(ratio: float | None) -> str:
    if ratio is None or not 0 < ratio < math.inf:
        return "-"
    return f"{_digits(ratio)}x slower" if ratio > 1 else f"{_digits(1 / ratio)}x faster"


def _notes(results: Sequence[RowResult], setting: dict[str, Any]) -> Iterator[str]:
    cases = [case for result in results for case in result.headline]
    counts = collections.Counter(verdict for case in cases for verdict in case.verdicts)
    yield f"Goals: {counts[MET]} met, {counts[MISSED]} missed, {counts[PEER_MISSING]} unjudged."
    missing = {x.peer: x.missing for case in cases for x in case.comparisons if x.missing}
    for peer, reason in missing.items():
        yield f"{peer} is missing: {reason}."
    for result in results:
        if result.error:
            yield f"{result.name} failed: {result.error}"
    if setting["environment"]:
        yield "Set: " + " ".join(f"{name}={x}" for name, x in setting["environment"].items())
    if (load := setting["hardware"]["load_at_start"]) >= 1:
        yield f"The load average was {load:.1f} at the start; a busy machine distorts the ratios."
    if setting["quick"]:
        yield "The sizes of --quick are too small for these figures to mean anything."


def as_json(results: Sequence[RowResult], setting: dict[str, Any]) -> str:
    """A ratio is our cost divided by the peer's. A figure that is infinite is written as null."""
    rows = [
        {
            "name": result.name,
            "summary": result.summary,
            "error": result.error,
            "took": result.took,
            "cases": [_case_record(case) for case in result.everything],
        }
        for result in results
    ]
    return json.dumps({**setting, "rows": rows}, indent=2, allow_nan=False) + "\n"


def _case_record(case: CaseResult) -> dict[str, Any]:
    peers = [
        {
            "name": each.peer,
            "missing": each.missing,
            "median": _finite(each.best.median) if each.best else None,
            "ratio": _finite(each.ratio),
            "goal": {"text": each.goal.text, "ratio": each.goal.ratio} if each.goal else None,
            "verdict": each.verdict,
            "setups": {name: _samples_record(samples) for name, samples in each.setups.items()},
        }
        for each in case.comparisons
    ]
    return {
        "label": case.label,
        "unit": case.unit,
        **_samples_record(case.ours),
        "limit": case.limit,
        "limit_verdict": case.limit_verdict,
        "peers": peers,
    }


def _samples_record(samples: Samples) -> dict[str, Any]:
    return {"median": _finite(samples.median), "samples": [*map(_finite, samples.values)]}


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
