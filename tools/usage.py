"""Checking a subcommand's arguments, and refusing bad ones. It loads nothing heavy."""

import argparse
import contextlib
import math
from collections.abc import Callable
from os import PathLike

BAD_USAGE = 2  # As argparse has it.
INTERRUPTED = 130  # As a shell reports SIGINT.


class UsageError(Exception):
    """An argument or an environment variable is bad. The message is one line, for the user."""


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    wanted = f"of at least {least}" if most == math.inf else f"from {least} to {most}"

    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        raise argparse.ArgumentTypeError(f"expected a whole number {wanted}, got {text!r}")

    return parse


def seconds(least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= float(text) < math.inf:
                return float(text)
        raise argparse.ArgumentTypeError(f"expected at least {least:g} seconds, got {text!r}")

    return parse


def check_writable(*paths: str | PathLike[str] | None) -> None:
    """For before the work that a bad path would waste. It neither makes nor empties a file."""
    from weftline.profiler import files

    for path in filter(None, paths):
        try:
            files.checked(path)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
