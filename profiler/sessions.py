"""MXNet's interface, which has one recording for the whole process."""

from __future__ import annotations

import dataclasses
import logging
import math
import os
import threading
import time
from pathlib import Path

from weftline.engine import hooks
from weftline.jit.locks import Bell
from weftline.profiler import blocks, files, recordings, tables, traces
from weftline.profiler.files import PathLike
from weftline.profiler.recordings import MAX_EVENTS, Recording, lock
from weftline.profiler.views import Choice, View

_log = logging.getLogger("weftline")

_REST_AFTER_DUMP = 10  # Times as long as it took, so that a large trace leaves the program its GIL.


@dataclasses.dataclass(frozen=True)
class _Config:
    trace: Path = Path("profile.json")
    memory_prefix: Path = Path("gpu_memory_profile")
    choice: Choice = dataclasses.field(default_factory=Choice)
    period: float | None = 1  # Of continuous dumps.
    max_events: int = MAX_EVENTS


class _Session:
    """`recordings.lock` guards it."""

    def __init__(self) -> None:
        self.config, self.recording = _Config(), Recording()
        self.owner = os.getpid()
        self.is_running = False  # It may also be paused.
        self.is_over = True  # The next run begins a new recording.
        self.is_saved = True
        self.totals_since = 0
        self.stop_dumping = Bell()

    def run(self) -> None:
        if not self.is_running:
            self.config = dataclasses.replace(self.config, trace=files.checked(self.config.trace))
            if self.is_over:
                self.recording, self.totals_since = Recording(self.config.max_events), 0
            self.is_running, self.is_over, self.is_saved = True, False, False
            self.restart_dumping()
        self.recording.turn_on()

    def stop(self) -> None:
        self.is_running = False
        self.recording.turn_off()
        self.stop_dumping.ring()

    def restart_dumping(self) -> None:
        self.stop_dumping.ring()
        self.stop_dumping = Bell()
        if self.is_running and self.config.period is not None:
            arguments = self.config.period, self.stop_dumping
            name = "weftline-profiler"
            hooks.start_thread(
                threading.Thread(target=self._keep_dumping, args=arguments, name=name, daemon=True)
            )

    def restart_in_child(self) -> None:
        """`recordings` empties a recording that is on. This one may only be paused or stopped."""
        self.stop_dumping = Bell()  # The parent's thread may have been waiting on it.
        if not self.recording.is_on:
            self.recording = Recording(self.config.max_events)

    def write_trace(self) -> None:
        with lock:
            recordings.collect()
            path = files.of_this_process(self.config.trace, self.owner)
            files.write(path, traces.as_json(View(self.recording, self.config.choice)))
            self.is_saved = not (self.is_running or self.recording.unfinished)

    def write_memory(self) -> None:
        """A file for each kind of device, named as the one for GPUs is."""
        prefix, every = self.config.memory_prefix, self.recording.memory.blocks
        for kind in {"cpu", *(each.device.kind for each in every)}:
            stem = prefix.name if "gpu" in prefix.name or kind == "gpu" else "gpu_memory_profile"
            name = f"{stem.replace('gpu', kind.replace(os.sep, '_'), 1)}-pid_{os.getpid()}.csv"
            own = [each for each in every if each.device.kind == kind]
            files.write(prefix.with_name(name), [blocks.as_csv(own)])

    def _keep_dumping(self, period: float, stopped: Bell) -> None:
        rest = period
        while not stopped.wait(rest):
            started = time.monotonic()
            try:
                with lock:
                    if stopped.wait(0):
                        return
                    self.write_trace()
            except OSError:
                _log.exception("the profiler could not write its trace, and will stop trying")
                return
            rest = max(period, _REST_AFTER_DUMP * (time.monotonic() - started))


_session = _Session()


def set_config(
    filename: PathLike = "profile.json",
    profile_all: bool = False,
    profile_symbolic: bool = True,
    profile_imperative: bool = True,
    profile_memory: bool = True,
    profile_api: bool = True,
    continuous_dump: bool = True,
    dump_period: float = 1,
    aggregate_stats: bool = False,
    gpu_memory_profile_filename_prefix: PathLike = "gpu_memory_profile",
    *,
    max_events: int = MAX_EVENTS,
) -> None:
    """Choose what is shown, and where it is written. If it is stopped, the next run starts afresh.

    The totals for `dumps` are always kept, so `aggregate_stats` changes nothing.
    """
    if not (isinstance(dump_period, int | float) and 0 < dump_period < math.inf):
        raise ValueError(f"dump_period must be a positive number of seconds, got {dump_period!r}")
    recordings.check_limit(max_events)
    shown = profile_imperative, profile_symbolic, profile_memory, profile_api
    choice = Choice(*(bool(profile_all or each) for each in shown))
    prefix = Path(gpu_memory_profile_filename_prefix)
    if not prefix.name:
        raise ValueError(f"gpu_memory_profile_filename_prefix must name a file, got '{prefix}'")
    if choice.memory and prefix.parent != Path():
        prefix = prefix.absolute()
        files.checked(f"{prefix}-pid_{os.getpid()}.csv")
    period = dump_period if continuous_dump else None
    config = _Config(files.checked(filename), prefix, choice, period, max_events)
    with lock:
        _session.config, _session.owner = config, os.getpid()
        _session.is_over = _session.is_saved = not _session.is_running
        _session.restart_dumping()


def set_state(state: str = "stop") -> None:
    """Start recording with "run", and end with "stop". Work in flight is followed to its end."""
    if state not in ("run", "stop"):
        raise ValueError(f'state must be "run" or "stop", got {state!r}')
    with lock:
        if state == "run":
            _session.run()
        elif _session.is_running:
            _session.stop()
            if _session.config.period is not None:
                _session.write_trace()


def pause() -> None:
    """Leave out what is pushed from now until `resume`."""
    _session.recording.turn_off()


def resume() -> None:
    """Go on after `pause`. It does nothing unless the state is "run"."""
    with lock:
        if _session.is_running:
            _session.recording.turn_on()


def dump(finished: bool = True) -> None:
    """Write the trace and the memory profile. If `finished`, stop first, and end this recording."""
    if finished:
        with lock:
            _session.stop()
            _session.is_over = True
    _catch_up()
    with lock:
        _session.write_trace()
        if _session.config.choice.memory:
            _session.write_memory()


def dumps(
    reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False
) -> str:
    """The totals for each name, as a "table" or as "json". `reset` starts them again from zero."""
    if format not in ("table", "json"):
        raise ValueError(f'format must be "table" or "json", got {format!r}')
    tables.check_order(sort_by)
    _catch_up()
    with lock:
        choice = dataclasses.replace(_session.config.choice, since=_session.totals_since)
        view = View(_session.recording, choice)
        if reset:
            _session.totals_since = _session.recording.read_until
        return (tables.as_json if format == "json" else tables.as_text)(view, sort_by, ascending)


def dump_memory(path: PathLike) -> None:
    """Write the memory profile of all devices as one CSV file."""
    _catch_up()
    with lock:
        files.write(path, [blocks.as_csv(_session.recording.memory.blocks)])


def _catch_up() -> None:
    """A report on a run that is only paused waits for nothing."""
    (recordings.collect if _session.is_running else _session.recording.settle)()


def _dump_at_exit() -> None:
    with lock:
        if _session.is_saved or not (_session.is_running or _session.config.period is not None):
            return
        _session.stop()
        recordings.collect()
        try:
            if os.getpid() == _session.owner or _session.recording.operations:
                _session.write_trace()
        except OSError as error:
            _log.error("the profiler could not write its trace: %s", error)


os.register_at_fork(after_in_child=_session.restart_in_child)
hooks.journal.at_exit.append(_dump_at_exit)
