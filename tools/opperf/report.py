"""opperf's results as text."""

import json
import statistics
import textwrap
from collections.abc import Mapping, Sequence

from weftline.tools.opperf.timers import PERCENTILES, Record

# For each timer, a column's heading and how the key of its figure begins.
_BY_CLOCK = {f"{x} (ms)": f"{x}_time_" for x in ("avg", *(f"p{each}" for each in PERCENTILES))}
_BY_PROFILE = {
    "forward (ms)": "avg_time_forward_",
    "backward (ms)": "avg_time_backward_",
    "peak memory (kB)": "max_storage_mem_alloc_",
}
_LONGEST_VALUE = 40


def as_json(results: Mapping[str, Sequence[Record]]) -> str:
    return json.dumps([{name: records} for name, records in results.items()], indent=2)


def as_markdown(results: Mapping[str, Sequence[Record]]) -> str:
    cases = [(name, record) for name, records in results.items() for record in records]
    speedups = [*filter(None, (_speedup(*case) for case in cases))]
    headers = ["operator", "inputs", *_figures(*cases[0])]
    headers += ["NumPy p50 (ms)", "speed-up"] if speedups else []
    table = _table(headers, [_row(*case)[: len(headers)] for case in cases])
    if not speedups:
        return table
    return f"{table}\n\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups):.2f}"


def _speedup(name: str, record: Record) -> float | None:
    theirs = record.get(f"p50_time_numpy_{name}")
    ours = record.get(f"p50_time_{name}") or record.get(f"avg_time_forward_{name}")
    return theirs / ours if theirs and ours else None


def _figures(name: str, record: Record) -> dict[str, float]:
    columns = _BY_CLOCK if f"avg_time_{name}" in record else _BY_PROFILE
    keys = {
        head: next((x for x in record if x.startswith(start)), "")
        for head, start in columns.items()
    }
    return {head: record[key] for head, key in keys.items() if key}


def _row(name: str, record: Record) -> list[str]:
    inputs = record["inputs"] | ({"dtype": record["dtype"]} if "dtype" in record else {})
    described = ", ".join(
        f"{key}={textwrap.shorten(str(value), _LONGEST_VALUE, placeholder=' ...')}"
        for key, value in inputs.items()
    )
    cells = [name, described, *(f"{each:.4f}" for each in _figures(name, record).values())]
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
