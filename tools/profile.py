"""`weftline profile`: runs a Python script as it is, and writes its profile at exit."""

import argparse
import builtins
import os
import sys
import types
from pathlib import Path

from weftline.engine import exiting
from weftline.profiler import whole_runs

_DEFAULTS = (Path("profile.html"), Path("profile.json"))
_BAD_USAGE = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        action="append",
        type=Path,
        metavar="FILE",
        help="a page (.html), a memory profile (.csv) or a trace; may be repeated "
        "(profile.html and profile.json)",
    )
    add("-q", "--quiet", action="store_true", help="do not print the table")
    add("script", help="a Python file")
    add("args", nargs=argparse.REMAINDER, help="passed on to the script")


def run(arguments: argparse.Namespace) -> int:
    try:
        source = Path(arguments.script).read_bytes()
        whole_runs.start(
            arguments.output or _DEFAULTS, os.getpid(), prints_table=not arguments.quiet
        )
    except OSError as error:
        print(f"weftline profile: {error}", file=sys.stderr)
        return _BAD_USAGE
    sys.argv = [arguments.script, *arguments.args]
    sys.path[0] = os.path.dirname(os.path.realpath(arguments.script))
    try:
        _run_as_main(source, os.path.abspath(arguments.script))
    except (KeyboardInterrupt, BrokenPipeError):
        # The command catches these, so the exit would seem normal, and run all that is queued.
        exiting.finish(cancel=True)
        raise
    return 0


def _run_as_main(source: bytes, path: str) -> None:
    """Unlike with `runpy`, it stays `__main__` for its threads and exit handlers, as for pickle."""
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    vars(main).update(__file__=path, __builtins__=builtins)
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))
