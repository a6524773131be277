"""`weftline opperf`: times the declared operators on their default inputs."""

import argparse
import fnmatch
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from weftline import engine
from weftline.ops.declaration import Operator, operators
from weftline.ops.layouts import DType, as_device, as_dtype
from weftline.tools import usage
from weftline.tools.opperf import report
from weftline.tools.opperf.timers import Record
from weftline.tools.opperf.timing import run_performance_test

_FORMATS = {"md": report.as_markdown, "json": report.as_json}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("operators", nargs="*", type=_matching, help="names or patterns such as 'arg*' (all)")
    add("--list", action="store_true", help="name the operators, and time nothing")
    add("--numpy", action="store_true", help="time NumPy on the same inputs")
    add("--backward", action="store_true", help="time the backward pass together with the forward")
    add("--ctx", type=_explained(_device), default="cpu", help="a device, such as cpu(1) (cpu)")
    add("--dtype", type=_explained(as_dtype), default="float32", help="of the arrays (float32)")
    add(
        "-f",
        "--output-format",
        choices=_FORMATS,
        default="md",
        help="a Markdown table, or JSON (md)",
    )
    add("-o", "--output-file", metavar="FILE", help="where to write the results (standard output)")
    add(
        "-p",
        "--profiler",
        choices=("python", "native"),
        default="python",
        help="the timer (python)",
    )
    add("-w", "--warmup", type=usage.whole_number(0), default=10, help="untimed calls (10)")
    add("-r", "--runs", type=usage.whole_number(1), default=50, help="timed calls (50)")


def run(arguments: argparse.Namespace) -> int:
    named = [name for names in arguments.operators for name in names]
    chosen = [operators[name] for name in dict.fromkeys(named or sorted(operators))]
    if arguments.list:
        print(*(each.name for each in chosen), sep="\n")
        return 0
    usage.check_writable(arguments.output_file)
    results = _measure(chosen, arguments)
    if not results:
        raise usage.UsageError(f"none of these operators takes {arguments.dtype}")
    text = _FORMATS[arguments.output_format](results)
    if arguments.output_file:
        Path(arguments.output_file).write_text(f"{text}\n")
    else:
        print(text)
    return 0


def _measure(chosen: Sequence[Operator], arguments: argparse.Namespace) -> dict[str, list[Record]]:
    options = {name: getattr(arguments, name) for name in ("dtype", "ctx", "warmup", "runs")}
    options |= {"profiler": arguments.profiler, "compare_numpy": arguments.numpy}
    results: dict[str, list[Record]] = {}
    for operator in chosen:
        try:
            (result,) = run_performance_test(operator.function, None, arguments.backward, **options)
            results |= result
        except TypeError as error:
            print(f"weftline opperf: skipped {operator.name}: {error}", file=sys.stderr)
    return results


def _matching(pattern: str) -> list[str]:
    names = [x.name for x in operators.values() if fnmatch.filter([x.name, *x.aliases], pattern)]
    if not names:
        raise argparse.ArgumentTypeError(f"no operator matches {pattern!r}; see --list")
    return sorted(names)


def _device(text: str) -> engine.Device:
    match = re.fullmatch(r"(cpu|gpu)(?:\((\d+)\))?", text)
    if match is None:
        raise ValueError(f"expected a device such as cpu or cpu(1), got {text!r}")
    return as_device((engine.cpu if match[1] == "cpu" else engine.gpu)(int(match[2] or 0)))


def _explained(convert: Callable[[str], engine.Device | DType]) -> Callable[[str], Any]:
    """argparse would hide the reason."""

    def converted(text: str) -> Any:
        try:
            return convert(text)
        except (TypeError, ValueError, engine.EngineError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return converted
