"""`weftline demo`: three examples that check their own results. Each is a module here."""

import argparse

from weftline.tools import output, startup, usage
from weftline.tools.demo.checks import WrongResult

__all__: list[str] = []


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--order",
        type=usage.whole_number(1),
        default=2000,
        metavar="N",
        help="factorise an N x N matrix (default: %(default)s)",
    )
    parser.add_argument(
        "--report", metavar="FILE", help="save the profile of a factorisation as this HTML page"
    )


def run(arguments: argparse.Namespace) -> int:
    loading = startup.load_engine()
    # Imported here so that the line above times the loading, and `--help` need not wait for it.
    from weftline.tools.demo import broadcast, factorisation, failure

    usage.check_writable(arguments.report)
    output.say(
        f"Loaded the engine in {output.duration(loading)}. The scheduler and the kernels are "
        "compiled on first use, and later runs find them in the cache."
    )
    try:
        factorisation.show(arguments.order, arguments.report)
        broadcast.show()
        failure.show()
    except WrongResult as error:
        output.say(f"FAILED: {error}", style="bold red")
        return 1
    output.heading("All checks passed.")
    return 0
