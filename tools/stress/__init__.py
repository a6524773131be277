"""`weftline stress`: check the engine against its contract. See docs/stress.md.

A program (`language.py`) comes from `generator.py`, and `driver.py` runs it and keeps a history.
`model.py` and `audit.py` judge that. `flood.py` and `soak.py` are the other two kinds of case.
`supervisor.py` runs each case in a child process, and `findings.py` shrinks one that goes wrong.

This module loads nothing heavy until `run` is called.
"""

import argparse

from weftline.tools.usage import seconds, whole_number

__all__: list[str] = []

SCENARIO_NAMES = ("model", "naive", "shuffle", "racing", "chaos", "bulk", "soak")
DURATION = 30.0
PATIENCE = 20.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--seed",
        type=whole_number(0),
        help="the seed of each scenario's first round (default: random)",
    )
    add(
        "--duration",
        type=seconds(0),
        metavar="SECONDS",
        help=f"start no round after this long (default: {DURATION:g}, or none with --operators)",
    )
    add("--operators", type=whole_number(1), metavar="N", help="start no round after N operators")
    add(
        "--scenario",
        nargs="+",
        action="extend",
        choices=SCENARIO_NAMES,
        metavar="NAME",
        help=f"any of {', '.join(SCENARIO_NAMES)} (default: all)",
    )
    add(
        "--workers",
        type=whole_number(1, 256),
        metavar="N",
        help="for each pool (default: it varies)",
    )
    add("--devices", type=whole_number(1, 16), default=3, metavar="N", help="at most (default: 3)")
    add(
        "--patience",
        type=seconds(0.1),
        default=PATIENCE,
        metavar="SECONDS",
        help=f"this long without progress is a hang (default: {PATIENCE:g})",
    )
    add(
        "--reduce-for",
        type=seconds(0),
        default=60.0,
        metavar="SECONDS",
        help="how long to spend shrinking a program that shows a violation (default: 60)",
    )


def run(arguments: argparse.Namespace) -> int:
    """Gives 1 after a violation, and 130 after Ctrl-C."""
    from weftline.tools.stress import command

    return command.run(arguments)
