"""Runs cases in a child process, so that a hang or a crash is a verdict and not the end of the run.

One child serves until a case goes wrong in it. It is forked, which makes the next one cheap.
"""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn, Self

from weftline.tools.stress import PATIENCE, scenarios, soak, watchdog
from weftline.tools.stress.delays import with_delays
from weftline.tools.stress.history import Violation
from weftline.tools.stress.language import Program
from weftline.tools.stress.scenarios import Case

_POLL = 0.1
_GRACE = 2.0  # Seconds, beyond its patience, for the child's own watchdog to speak first.
_SWITCH_INTERVAL = 1e-4  # By default a thread could push a whole program before the next began.
_MOST_FRAMES = 10  # Of each thread.


class Verdict(NamedTuple):
    operators: int = 0
    kind: str = ""  # "mismatch", "hang" or "crash", or nothing if the case passed.
    message: str = ""
    resident_bytes: int = 0


class Supervisor:
    """`on_wait` is called ten times a second while a case runs."""

    def __init__(self, on_wait: Callable[[], None] = lambda: None) -> None:
        self._on_wait = on_wait
        self._child: tuple[int, Connection] | None = None
        self._stacks = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        self._stacks.close()

    def run(self, case: Case, patience: float) -> Verdict:
        process, channel = self._child = self._child or self._start()
        try:
            channel.send((case, patience))
            verdict = self._await_verdict(process, channel, patience)
        except (EOFError, ConnectionError):
            status = self._stop()
            ending = f"status {status}" if status >= 0 else signal.Signals(-status).name
            return Verdict(0, "crash", f"the process ended with {ending}{self._read_stacks()}")
        if verdict.kind:
            self._stop()
        return verdict

    def _await_verdict(self, process: int, channel: Connection, patience: float) -> Verdict:
        silent_polls = 0
        while silent_polls * _POLL < patience + _GRACE:
            silent_polls += 1
            if channel.poll(_POLL):
                verdict: Verdict | None = channel.recv()
                if verdict is not None:
                    return verdict
                silent_polls = 0
            self._on_wait()
        os.kill(process, signal.SIGUSR1)
        time.sleep(_POLL)
        message = "the process stopped running Python, so pending() could not be asked"
        return Verdict(0, "hang", message + self._read_stacks())

    def _start(self) -> tuple[int, Connection]:
        ours, theirs = multiprocessing.Pipe()
        self._stacks.seek(0)
        self._stacks.truncate()
        process = os.fork()
        if process == 0:
            ours.close()
            _serve(theirs, self._stacks.fileno())
        theirs.close()
        return process, ours

    def _stop(self) -> int:
        """Gives the child's exit status. One that has already died keeps its own."""
        if self._child is None:
            return 0
        (process, channel), self._child = self._child, None
        os.kill(process, signal.SIGKILL)
        channel.close()
        return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])

    def _read_stacks(self) -> str:
        """What `faulthandler` wrote, with the current thread first and idle workers only once."""
        self._stacks.seek(0)
        stacks = re.findall(
            r"^(Current thread|Thread) .*\n((?:  .*\n)*)", self._stacks.read(), re.M
        )
        lines = []
        for title, frames in sorted(set(stacks)):
            kept = [frame for frame in frames.splitlines() if "threading.py" not in frame]
            lines += [f"{title}:", *kept[:_MOST_FRAMES]]
        return "".join(f"\n{line}" for line in lines)


def reproduce(case: Case, tries: int = 100, patience: float = PATIENCE) -> None:
    """Run the case until it shows a violation, and raise that.

    The timing that showed a race may not come again, so this varies it. Half the tries are in a
    new process, whose first run is slow, and half of each kind have delays.
    """
    with Supervisor() as lasting:
        for tried in range(tries):
            is_delayed = tried % 4 >= 2
            varied = with_delays(case, tried) if is_delayed and isinstance(case, Program) else case
            with Supervisor() as fresh:
                verdict = (fresh if tried % 2 else lasting).run(varied, patience)
            if verdict.kind:
                raise Violation(verdict.message)


def _serve(channel: Connection, stacks: int) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends this.
        faulthandler.enable(stacks)
        faulthandler.register(signal.SIGUSR1, stacks)
        sys.setswitchinterval(_SWITCH_INTERVAL)
        gc.freeze()
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                case, patience = channel.recv()
                channel.send(_judge(case, patience, channel))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _judge(case: Case, patience: float, channel: Connection) -> Verdict:
    finished, strays = threading.Event(), []

    def watch() -> None:
        try:
            if watchdog.has_hung(finished, patience, lambda: channel.send(None)):
                message = f"no operator began or ended for {patience:g} s\n{watchdog.diagnosis()}"
                channel.send(Verdict(0, "hang", message))
        except ConnectionError:  # The parent has gone.
            os._exit(1)

    def note_stray(report: Any) -> None:
        if report.exc_type is not KeyboardInterrupt:  # Python drops one that lands in a finalizer.
            strays.append("".join(traceback.format_exception(report.exc_value)))

    sys.unraisablehook = threading.excepthook = note_stray
    watcher = threading.Thread(target=watch, name="watchdog", daemon=True)
    watcher.start()
    try:
        verdict = Verdict(scenarios.run_case(case), resident_bytes=soak.resident_bytes())
    except Violation as violation:
        verdict = Verdict(0, "mismatch", str(violation))
    except Exception:
        verdict = Verdict(0, "crash", traceback.format_exc().rstrip())
    finished.set()
    watcher.join()
    if strays:
        return Verdict(0, "crash", f"an exception had nowhere to go:\n{strays[0].rstrip()}")
    return verdict
