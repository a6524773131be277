"""Noticing that the process is about to end, and whether an uncaught exception is why.

A main program runs `atexit` handlers once its non-daemon threads have ended. A `multiprocessing`
child may not, but it does run that package's finalizers: up to Python 3.12 before it joins its
threads, and from 3.13 on after. Ours comes first, so that operators can still use its queues.
"""

import atexit
import contextlib
import os
import sys
import threading
import traceback
from types import FrameType
from typing import Any, NoReturn

from weftline.engine import exiting, journal

_BEFORE_ALL_OTHERS = sys.maxsize
_threading: Any = threading  # For the private hooks that `concurrent.futures` relies on too.


class _Ending:
    """Of this process. The child of a fork starts anew."""

    def __init__(self) -> None:
        self.has_finished = False
        self.has_raised = False  # In a `multiprocessing` child.
        self.finalizer: Any = None
        self.awaited: list[threading.Thread] = []
        # What a parent left behind says nothing about this process.
        self.stale = getattr(sys, "last_traceback", None)
        self.began_late: bool = _threading._SHUTTING_DOWN


_ending = _Ending()


def watch() -> None:
    atexit.register(_finish)
    with contextlib.suppress(RuntimeError):  # The main thread has ended already.
        _threading._register_atexit(_before_joining_threads)
    os.register_at_fork(after_in_child=_restart)
    _watch_multiprocessing()


def end_forked_child(error: BaseException | None = None) -> NoReturn:
    """An operator forked, and in the child its function has returned or raised."""
    status = 1
    try:
        if not isinstance(error, SystemExit | None):
            _ending.has_raised = True
            traceback.print_exception(error)
        elif isinstance(code := getattr(error, "code", None), int | None):
            status = (code or 0) & 0xFF
        else:
            print(code, file=sys.stderr)
        _threading._shutdown()
        _finish()
    finally:
        os._exit(status)


def _restart() -> None:
    _Ending.__init__(_ending)
    exiting.forget()
    _watch_multiprocessing()


def _finish() -> None:
    if not _ending.has_finished:
        _ending.has_finished = True
        exiting.finish(cancel=_ending.has_raised or _script_has_raised() or _join_was_interrupted())
        for call in journal.at_exit:
            call()
        for stream in (sys.stdout, sys.stderr):  # `os._exit` may be next.
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()


def _script_has_raised() -> bool:
    """Prompts, debuggers and test runners also leave an error in `sys`, but they had caught it."""
    last = getattr(sys, "last_traceback", None)
    has_prompted = hasattr(sys, "ps1") and (sys.flags.interactive or sys.argv[:1] in ([""], ["-"]))
    if last is None or last is _ending.stale or has_prompted:
        return False
    outermost = last.tb_frame
    return outermost.f_back is None and outermost.f_globals.get("__name__") in ("__main__", "runpy")


def _join_was_interrupted() -> bool:
    """After Ctrl-C, Python stops waiting for the non-daemon threads and goes on to exit."""
    main = threading.main_thread()
    has_begun = _threading._SHUTTING_DOWN and not _ending.began_late
    was_cut_short = has_begun and main is threading.current_thread() and main.is_alive()
    return was_cut_short or any(thread.is_alive() for thread in _ending.awaited)


def _other_threads() -> list[threading.Thread]:
    others = (x for x in threading.enumerate() if x is not threading.current_thread())
    return [thread for thread in others if thread.is_alive() and not thread.daemon]


def _before_joining_threads() -> None:
    _ending.awaited = _other_threads()
    _watch_multiprocessing()  # It may have been imported after the engine.
    # The status is also 1 after `sys.exit(1)`. Only the handler that prints imports `traceback`.
    if (frame := _bootstrap_frame()) is not None and "traceback" in frame.f_locals:
        _ending.has_raised = True


def _bootstrap_frame() -> FrameType | None:
    """The call in which a `multiprocessing` child spends its life."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((x for x in frames if x.f_code.co_qualname == "BaseProcess._bootstrap"), None)


def _watch_multiprocessing() -> None:
    """A new child clears the finalizers after the fork, and then calls those who registered."""
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        _add_finalizer(util)
        util.register_after_fork(util, _add_finalizer)


def _add_finalizer(util: Any) -> None:
    if _ending.finalizer is None or not _ending.finalizer.still_active():
        callback = _before_multiprocessing_cleans_up
        _ending.finalizer = util.Finalize(None, callback, exitpriority=_BEFORE_ALL_OTHERS)


def _before_multiprocessing_cleans_up() -> None:
    frame, error = _bootstrap_frame(), sys.exception()
    if frame is not None and error is not None and not isinstance(error, SystemExit):
        # The parent may have been handling an exception as it forked.
        _ending.has_raised = getattr(error.__traceback__, "tb_frame", None) is frame
    if frame is None or not _other_threads():
        return _finish()

    def join_then_finish() -> None:
        try:
            join()
        finally:
            _finish()

    join, _threading._shutdown = _threading._shutdown, join_then_finish
    try:
        if not _ending.has_raised:
            exiting.finish_queued()
    except KeyboardInterrupt:
        _ending.has_raised = True
