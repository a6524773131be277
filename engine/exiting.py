"""What becomes of the engines' work at exit. `endings.py` says when that is, and of which kind."""

import contextlib
import sys
import time
import traceback
from collections.abc import Iterable, Iterator

from weftline.engine import capturing, compiled, explanations, options, waiting
from weftline.engine.census import unfinished
from weftline.engine.core.sync import FOREVER
from weftline.engine.crews import Crew
from weftline.engine.engines import Engine, all_open, closed_with_failures
from weftline.engine.errors import CancelledError, OperatorError
from weftline.engine.naming import counted
from weftline.jit import memory

_PATIENCE = 2.0  # Seconds with nothing running, after which no `done` is expected any more.
_SILENCE = 3.0  # Seconds, after which someone at a terminal is told what the exit waits for.
_NO_STDERR = AttributeError, OSError, ValueError  # There is none, or it is closed.

_NAIVE = options.Options("naive", 1, False, None, None, None, "auto", 1, 1)


class _Stalled(BaseException):
    """Ends the exiting thread's waits, those of operators that it is running included."""


def finish(*, cancel: bool) -> None:
    """End the work, send later pushes to naive mode, and print what nobody was told."""
    capturing.stop_all()
    engines: dict[Engine, list[Crew]] = {}
    try:
        try:
            _wind_up(engines, cancel)
        except KeyboardInterrupt:
            if cancel:
                raise
            _wind_up(engines, cancel := True)
    except _Stalled:
        _abandon(f"nothing has run for {_PATIENCE:g} s")
    except KeyboardInterrupt:
        _abandon("the exit was interrupted")
    _go_naive(engines)
    for engine in [*engines, *closed_with_failures]:
        _print_unreported(engine, cancel)


def finish_queued() -> None:
    """For when threads remain that may push. Whatever goes wrong here is left to `finish`."""
    with contextlib.suppress(_Stalled):
        _drain()


def forget() -> None:
    """For the child of a process that forked while it was exiting."""
    compiled.runtime.is_cancelling = options.has_exited = False


def _wind_up(engines: dict[Engine, list[Crew]], cancel: bool) -> None:
    if cancel:
        _cancel()
    _drain()
    # Again, for what daemon threads and other engines' operators pushed in the meantime.
    _go_naive(engines)
    if cancel:
        _cancel()
    _drain()
    for engine, sealed in engines.items():
        engine._dismiss(sealed)
    compiled.runtime.is_cancelling = False


def _go_naive(engines: dict[Engine, list[Crew]]) -> None:
    """Notes the queues that each engine had until now."""
    options.has_exited = True
    for engine in all_open():
        if engine not in engines:
            memory.immortal(engine)  # A worker may outlive the interpreter's own teardown.
            engines[engine] = engine._reroute(options.Choices("naive", 1, False), _NAIVE)


def _cancel() -> None:
    compiled.runtime.is_cancelling = True  # Or a chain of operators could outrun this for ever.
    for engine in all_open():
        engine._cancel(None)


def _drain() -> None:
    """One wait for each engine, so that a daemon thread that keeps pushing cannot starve it."""
    with waiting.supervised(_Watchdog().look):
        for engine in all_open():
            engine._pools.run_inline_queues()
            waiting.wait_watchfully(engine, compiled.watch_all(engine._address), FOREVER)
            compiled.collect(engine._address)
            engine._courier.deliver(patiently=True)


class _Watchdog:
    """It looks at all engines, since an operator of one may call a `done` of another."""

    def __init__(self) -> None:
        self._progress: object = None
        self._began = self._quiet_since = time.monotonic()
        self._was_busy = self._has_given_up = self._has_spoken = False

    def look(self) -> None:
        if self._has_given_up:
            raise _Stalled
        engines = all_open()
        for engine in engines:
            engine._pools.run_inline_queues()
        before, self._progress = self._progress, [*map(_progress, engines)]
        was_busy, self._was_busy = self._was_busy, any(map(_is_busy, engines))
        # Twice running, since a worker may also wake for a moment with nothing to do.
        if before != self._progress or (was_busy and self._was_busy):
            self._quiet_since = time.monotonic()
        elif time.monotonic() - self._quiet_since >= _PATIENCE:
            if not any(map(_runs_on_a_pusher, engines)):  # Last, since it takes a census.
                self._has_given_up = True
                raise _Stalled
            self._quiet_since = time.monotonic()
        if not self._has_spoken and time.monotonic() - self._began >= _SILENCE:
            self._has_spoken = True
            _explain_delay(engines)


def _explain_delay(engines: Iterable[Engine]) -> None:
    with contextlib.suppress(*_NO_STDERR):
        if sys.stderr.isatty() and (count := sum(len(unfinished(x._address)) for x in engines)):
            what = counted(count, "operator")
            _say(f"weftline: the exit waits for {what}; Ctrl-C cuts it short\n")


def _progress(engine: Engine) -> int:
    compiled.collect(engine._address)
    return sum(engine._scheduler.admission.ended)


def _is_busy(engine: Engine) -> bool:
    blocked = [wait.crew for wait in [*waiting.current] if not wait.has_ended]
    return any(crew.awake > blocked.count(crew) for crew in engine._pools.crews())


def _runs_on_a_pusher(engine: Engine) -> bool:
    """As in naive mode. With the crews quiet, that is where any running operator must be."""
    blocked = {pair for wait in [*waiting.current] for pair in wait.blocks}
    return any(
        entry.state == "running" and (engine._address, entry.sequence) not in blocked
        for entry in unfinished(engine._address)
        if not entry.is_asynchronous
    )


def _abandon(reason: str) -> None:
    for engine in all_open():
        if left := unfinished(engine._address):
            what = counted(len(left), "operator")
            _say(f"weftline: abandoning {what}, since {reason}{explanations.listing(left)}\n")


def _print_unreported(engine: Engine, was_cancelled: bool) -> None:
    expected = (_Stalled, CancelledError) if was_cancelled else (_Stalled,)
    errors = [x for x in _unreported(engine) if not isinstance(x.__cause__ or x, expected)]
    if errors:
        _say("weftline: work failed, and no wait reported it:\n")
    for error in errors:
        _say("".join(traceback.format_exception(error)))


def _unreported(engine: Engine) -> Iterator[BaseException]:
    try:
        engine._ledger.raise_unreported()
    except (OperatorError, CancelledError) as error:
        vars(error).pop("__notes__", None)  # They point to the others, which are printed too.
        error.__suppress_context__ = True
        yield from (error.with_traceback(None), *error.others)


def _say(text: str) -> None:
    with contextlib.suppress(*_NO_STDERR):
        sys.stderr.write(text)
