"""`weftline explore`: run the core's real source through every schedule of some small cases.

`cases/` says what is run and checked. `swaps.py` lists the primitives that are replaced, and
`model/` holds their stand-ins and the search. `retyping.py` and `instrument.py` compile all that
together, and `explorer.py` drives it. See docs/verification.md.
"""

import argparse

from weftline.tools import usage

__all__: list[str] = []

_count = usage.whole_number(0, 2**62 - 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--case", nargs="+", action="extend", metavar="NAME", help="explore only these cases")
    add("--list", action="store_true", help="list the cases and explore nothing")
    add("--bound", type=_count, metavar="N", help="allow at most N preemptions (default: no limit)")
    add(
        "--max-states",
        type=_count,
        default=40_000_000,
        metavar="N",
        help="give a case up after N states, at up to 64 bytes each (default: %(default)s)",
    )
    add("--unreached", action="store_true", help="list the core's statements that no schedule ran")


def run(arguments: argparse.Namespace) -> int:
    """Gives 1 for a violation or a case that was given up."""
    from weftline.tools.explore import command

    return command.run(arguments)
