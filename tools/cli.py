"""The `weftline` command: chooses a subcommand, loads that one alone, and runs it.

A subcommand is the module of the same name in this package. It has `add_arguments(parser)`, and
`run(arguments)`, which returns the exit status or raises `usage.UsageError`.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from weftline.tools import startup, usage

SUBCOMMANDS = {
    "demo": "run three examples, check their results and time them",
    "info": "show the versions, settings, compile target and cache in use",
    "tune": "measure from what size a parallel loop pays on this machine",
    "stress": "check the engine against its contract, with random programs and chaos",
    "bench": "run the benchmarks",
    "opperf": "time each array operator, and compare it with NumPy",
    "profile": "run a Python script, and write its profile",
    "explore": "try every interleaving of the scheduler's threads in small cases",
}

_PIPE_CLOSED = 141  # As a shell reports SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except usage.UsageError as error:
        print(f"weftline: {error}", file=sys.stderr)
        return usage.BAD_USAGE
    except KeyboardInterrupt:
        return usage.INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    return status


def _run(argv: Sequence[str]) -> int:
    # An abbreviated option that worked today could be made ambiguous by any new one.
    parser = argparse.ArgumentParser(
        prog="weftline", description="A dataflow engine for Python.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=metadata.version("weftline"))
    subparsers = parser.add_subparsers(title="subcommands", dest="subcommand", required=True)
    for name, summary in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        if argv and argv[0] == name:
            with startup.refusing_bad_settings():  # It may import the engine.
                module = importlib.import_module(f"weftline.tools.{name}")
            module.add_arguments(subparser)
    arguments = parser.parse_args(argv)
    startup.load_engine()
    status: int = module.run(arguments)
    return status
