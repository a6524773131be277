"""`weftline bench`: time Weftline beside its peers, and say which goals are met.

`rows/` says what is measured, `peers/` runs the rivals and `programs/` holds what child processes
run. `harness.py` takes the rounds, `results.py` judges them and `report.py` shows them.

Child processes import this package, so it loads nothing heavy until `run` is called.
"""

import argparse
from pathlib import Path

__all__: list[str] = []


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", nargs="+", action="extend", metavar="NAME", help="measure only these rows")
    add("--list", action="store_true", help="list the rows and measure nothing")
    add("--json", type=Path, metavar="PATH", help="save every sample, with hardware and versions")
    add("--chart", type=Path, metavar="PATH", help="draw each row against its goal, as SVG")
    add("--mxnet-python", metavar="PATH", help="a Python interpreter that has MXNet installed")
    add("--quick", action="store_true", help="tiny sizes, to check that the rows run")
    add("--verbose", action="store_true", help="show every case, and the range of its rounds")


def run(arguments: argparse.Namespace) -> int:
    """Gives 1 if a row failed, and 130 after Ctrl-C. A missed goal gives 0."""
    from weftline.tools.bench import command

    return command.run(arguments)
