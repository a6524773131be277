"""opperf's results as text."""

import json
import statistics
import textwrap
from collections.abc import Mapping, Sequence

from weftline.tools.opperf.timing import PERCENTILES, Record

_FIGURES = ("avg", *(f"p{percentile}" for percentile in PERCENTILES))
_LONGEST_VALUE = 40


def as_json(results: Mapping[str, Sequence[Record]]) -> str:
    return json.dumps([{name: records} for name, records in results.items()], indent=2)


def as_markdown(results: Mapping[str, Sequence[Record]]) -> str:
    cases = [(name, record) for name, records in results.items() for record in records]
    speedups = [*filter(None, (_speedup(*case) for case in cases))]
    headers = ["operator", "inputs", *(f"{figure} (ms)" for figure in _FIGURES)]
    headers += ["NumPy p50 (ms)", "speed-up"] if speedups else []
    table = _table(headers, [_row(*case)[: len(headers)] for case in cases])
    if not speedups:
        return table
    return f"{table}\n\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups):.2f}"


def _speedup(name: str, record: Record) -> float | None:
    theirs = record.get(f"p50_time_numpy_{name}")
    return theirs / record[f"p50_time_{name}"] if theirs else None


def _row(name: str, record: Record) -> list[str]:
    inputs = record["inputs"] | ({"dtype": record["dtype"]} if "dtype" in record else {})
    described = ", ".join(
        f"{key}={textwrap.shorten(str(value), _LONGEST_VALUE, placeholder=' ...')}"
        for key, value in inputs.items()
    )
    cells = [name, described, *(f"{record[f'{each}_time_{name}']:.4f}" for each in _FIGURES)]
    if (speedup := _speedup(name, record)) is None:
        return [*cells, "", ""]
    return [*cells, f"{record[f'p50_time_numpy_{name}']:.4f}", f"{speedup:.2f}"]


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that it also reads well on a terminal. All but two columns hold figures."""
    widths = [max(map(len, column)) for column in zip(headers, *rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if at < 2 else ":") for at, width in enumerate(widths)]

    def line(cells: Sequence[str]) -> str:
        padded = (f"{x:{'<' if at < 2 else '>'}{widths[at]}}" for at, x in enumerate(cells))
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [headers, rule, *rows]))
