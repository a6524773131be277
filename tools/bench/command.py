"""The command's course: check the options, measure each row, then report."""

import argparse
import difflib
import gc
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from weftline import engine
from weftline.tools import usage
from weftline.tools.bench import charts, harness, machine, report
from weftline.tools.bench.results import RowResult, geometric_mean
from weftline.tools.bench.rig import Rig, Row
from weftline.tools.bench.rows import ROWS


def run(arguments: argparse.Namespace) -> int:
    if arguments.list:
        report.show_rows(ROWS)
        return 0
    rows = _select(arguments.only)
    usage.check_writable(arguments.json, arguments.chart)
    rig = Rig(quick=arguments.quick, mxnet_python=arguments.mxnet_python)

    results: list[RowResult] = []
    interrupted = False
    with closing(rig):
        try:
            _measure_all(rows, rig, results)
        except KeyboardInterrupt:
            interrupted = True
            print("weftline bench: interrupted; these rows had finished", file=sys.stderr)
    setting = machine.describe(rig)
    try:
        if arguments.json and results:
            arguments.json.write_text(report.as_json(results, setting))
        if arguments.chart and results:
            chart = charts.draw(results, setting["hardware"]["cpu"])
            arguments.chart.write_text(chart, encoding="utf-8")
    finally:
        report.show_results(results, setting, verbose=arguments.verbose)
    return usage.INTERRUPTED if interrupted else int(any(result.error for result in results))


def _select(names: Sequence[str] | None) -> list[Row]:
    known = {row.name: row for row in ROWS}
    for name in names or ():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the rows are {', '.join(known)}"
            raise usage.UsageError(f"there is no row named {name!r}; {hint}")
    chosen = [known[name] for name in dict.fromkeys(names or known)]
    try:
        if any(row.needs_gpu for row in chosen):
            engine.hooks.card_of(engine.gpu(0))
    except engine.EngineError as error:
        if names:
            raise usage.UsageError(str(error)) from None
        print(f"The GPU's rows are skipped: {error}", file=sys.stderr)
        return [row for row in chosen if not row.needs_gpu]
    return chosen


def _measure_all(rows: Sequence[Row], rig: Rig, results: list[RowResult]) -> None:
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # It is drawn between rounds: a thread that refreshed it would take the GIL during them.
    progress = Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    with progress:
        task = progress.add_task("", total=len(rows))

        def announce(text: str) -> None:
            progress.update(task, description=text, completed=len(results), refresh=True)

        for row in rows:
            announce(row.name)
            results.append(_measure_row(row, rig, announce))


def _measure_row(row: Row, rig: Rig, announce: Callable[[str], None]) -> RowResult:
    result = RowResult(row.name, row.summary, row.shows_worst)
    started = time.perf_counter()

    def before_round() -> None:
        announce(f"{row.name}: {case.label}")
        rig.wait_until_idle()

    try:
        with closing(row.cases(rig)) as cases:
            for case in cases:
                gc.collect()
                result.cases.append(harness.measure(case, before_round, quick=rig.quick))
        if row.mean_goal:
            result.mean = geometric_mean(result.cases, row.mean_goal)
    except harness.WrongResult as error:
        result.error = f"wrong result: {error}"
    except Exception as error:  # One broken row should not cost the figures of the others.
        traceback.print_exc()
        result.error = f"{type(error).__name__}: {error}"
    result.took = time.perf_counter() - started
    return result
