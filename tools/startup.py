"""Loads the engine and checks its environment variables, before a subcommand runs."""

import functools
import time


class SettingError(Exception):
    """An environment variable has a bad value. The message is one line, fit to show a user."""


@functools.cache
def load_engine() -> float:
    """The seconds that loading took. With a cold cache, most of that is compiling the scheduler."""
    started = time.perf_counter()
    from weftline.engine import options

    try:
        options.resolve()
    except ValueError as error:
        raise SettingError(str(error)) from None
    return time.perf_counter() - started
