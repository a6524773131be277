"""`weftline profile`: runs a Python script as it is, and writes its profile at exit."""

import argparse
import builtins
import os
import sys
import types
from pathlib import Path

from weftline.engine import exiting
from weftline.profiler import whole_runs
from weftline.tools.usage import UsageError

_DEFAULTS = (Path("profile.html"), Path("profile.json"))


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
    # As one argument, or argparse would swallow a "--" that follows the file.
    add("script", nargs=argparse.PARSER, help="a Python file, and the arguments to give it")


def run(arguments: argparse.Namespace) -> int:
    argv = arguments.script[1:] if arguments.script[0] == "--" else arguments.script
    path = os.path.abspath(argv[0])
    try:
        # First, so that a script which cannot start leaves the last report as it is.
        code = compile(Path(argv[0]).read_bytes(), path, "exec", dont_inherit=True)
        whole_runs.start(
            arguments.output or _DEFAULTS, os.getpid(), prints_table=not arguments.quiet
        )
    except OSError as error:
        raise UsageError(str(error)) from None
    sys.argv = argv
    if not sys.flags.safe_path:  # With `-P`, Python put no folder first that this could replace.
        sys.path[0] = os.path.dirname(os.path.realpath(argv[0]))
    try:
        _run_as_main(code)
    except (KeyboardInterrupt, BrokenPipeError):
        # The command catches these, so the exit would seem normal, and run all that is queued.
        exiting.finish(cancel=True)
        raise
    return 0


def _run_as_main(code: types.CodeType) -> None:
    """Unlike with `runpy`, it stays `__main__` for its threads and exit handlers, as for pickle."""
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    vars(main).update(__file__=code.co_filename, __builtins__=builtins)
    exec(code, vars(main))
