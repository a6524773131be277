"""Loads the engine and checks its environment variables, before a subcommand runs."""

import contextlib
import functools
import time
from collections.abc import Iterator

from weftline.tools.usage import UsageError


@contextlib.contextmanager
def refusing_bad_settings() -> Iterator[None]:
    """The engine's complaint about an environment variable starts with that variable's name."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith("WEFTLINE_"):
            raise
        raise UsageError(str(error)) from None


@functools.cache
def load_engine() -> float:
    """The seconds that loading took. With a cold cache, most of that is compiling the scheduler."""
    started = time.perf_counter()
    with refusing_bad_settings():
        from weftline.engine import options

        options.resolve()
    return time.perf_counter() - started
