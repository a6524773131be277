"""An engine's pools: which queue a push goes to. Threads start on first need."""

import ctypes
import functools
import itertools
import threading
from typing import Any

from weftline.engine import compiled, cuda, staffing
from weftline.engine.crews import Crew, Duty, ShuffledCrew
from weftline.engine.device import Device, check_device, cpu
from weftline.engine.options import Options
from weftline.engine.workers import LANES
from weftline.jit import memory
from weftline.jit.locks import RLock

_LAST_NUMBER = 2**15 - 1  # Of a thread.
_GPU_WORKERS = 2  # So that the card has work while one of them awaits a kernel that may fail.


class Pools:
    """While its threads run they keep their engine alive."""

    def __init__(self, scheduler: Any) -> None:
        self.lock = RLock()
        self.by_address: dict[int, Crew] = {}  # Sealed ones too.
        self.pinned: set[Device | None] = set()  # Whose queues have served other devices.
        self._inline: list[Crew] = []
        self._scheduler = scheduler
        self._address = ctypes.addressof(scheduler)
        self._routes: dict[str, tuple[dict[object, int], dict[object, int], int]] = {
            lane: ({}, {}, index) for index, lane in enumerate(LANES)
        }
        self._open: dict[tuple[Device, str, bool], Crew] = {}
        self._janitor: dict[int, threading.Thread] = {}
        # The threads of crews that were sent off. They may outlive the device, and so the crew.
        self._leaving: dict[int, dict[int, threading.Thread]] = {}
        scheduler.routes = id(self._routes)

    def crew_for(self, options: Options, device: object, lane: str, python: bool) -> Crew:
        """The caller holds the lock."""
        chosen = _check(device, lane)
        if options.mode == "shuffle":
            chosen, lane, python = cpu(0), "shuffle", True
        elif lane == "priority" and chosen.kind == "cpu":
            chosen = cpu(0)
        if (chosen, lane, python) not in self._open:
            is_second = (chosen, lane, not python) in self._open
            kind = ShuffledCrew if lane == "shuffle" else Crew
            duty = _duty(options, chosen, lane, python, is_second)
            crew = kind(self._scheduler, chosen, duty, options, self.by_address)
            self._open.setdefault((chosen, lane, python), crew)
        return self._open[chosen, lane, python]

    def open_route(self, crew: Crew, device: object, lane: str, python: bool) -> None:
        """Start the queue's threads, then let the core find it without asking."""
        if not crew.state.is_inline:
            self._staff(crew)
        with self.lock:
            if crew.state.is_inline:
                self.serve_inline(crew)
            if not crew.state.is_sealed:
                for_native, for_python, _ = self._routes[lane]
                (for_python if python else for_native)[device] = crew.address
                if device is None and lane == LANES[0]:
                    self._scheduler.default_queues[python] = crew.address

    def _staff(self, crew: Crew) -> None:
        try:
            tidy = functools.partial(compiled.serve_as_janitor, self._address)
            engine = memory.object_at(self._scheduler.engine)
            staffing.fill_post(self._janitor, 0, "weftline-janitor", tidy, engine)
            crew.staff()
        except RuntimeError:
            if crew.threads or staffing.can_start():
                raise
            crew.state.is_inline = True

    def seal(self, device: Device | None = None) -> list[Crew]:
        """Send later pushes to new queues, and give the old. The caller holds the lock."""
        closed = [self._open.pop(key) for key in [*self._open] if device in (None, key[0])]
        sealed = self.crews() if device is None else closed
        for native, python, _ in self._routes.values():
            native.clear()
            python.clear()
        self._scheduler.default_queues[:] = 0, 0
        for crew in sealed:
            compiled.seal(crew.address)
        return sealed

    def crews(self) -> list[Crew]:
        return [*self.by_address.values()]

    def serve_inline(self, crew: Crew) -> None:
        """Have pushers and waiters run a queue's operators."""
        with self.lock:
            if crew not in self._inline:
                self._set_inline([*self._inline, crew])

    def _set_inline(self, crews: list[Crew]) -> None:
        self._inline, self._scheduler.has_inline_queues = crews, bool(crews)

    def run_inline_queues(self) -> None:
        while any(compiled.run_one_queued(crew.address) for crew in self._inline):
            pass

    def send_off(self, drained: list[Crew]) -> None:
        """End the threads of queues that were sealed and have drained since."""
        with self.lock:
            self._set_inline([*itertools.filterfalse(drained.__contains__, self._inline)])
        for key, posts in dict(self._leaving).items():
            if not any(thread.is_alive() for thread in dict(posts).values()):
                self._leaving.pop(key, None)
        for crew in drained:
            self._leaving[id(crew.threads)] = crew.threads
            crew.dismiss()

    def dismiss(self, drained: list[Crew], *, janitor_too: bool = False) -> None:
        """The same, and wait for them and for all that were sent off earlier."""
        self.send_off(drained)
        if janitor_too:
            compiled.dismiss_janitor(self._address)
            staffing.join_all(self._janitor)
        for posts in dict(self._leaving).values():
            staffing.join_all(posts)


def _check(device: object, lane: object) -> Device:
    if not isinstance(lane, str) or lane not in LANES:
        raise ValueError(f"lane must be one of {', '.join(LANES)}; got {lane!r}")
    chosen = check_device(device)
    if chosen.kind == "gpu":
        cuda.card(chosen.index)  # It raises, and says what is missing.
    return chosen


def _duty(options: Options, device: Device, lane: str, python: bool, is_second: bool) -> Duty:
    """A pool's two queues number their threads apart."""
    pool, size = f"{device.kind}{device.index}-{lane}", device._workers or options.workers
    loop = compiled.serve_callables if python else compiled.serve_native
    if lane == "shuffle":
        pool, size, loop = lane, 1, compiled.serve_shuffled
    elif lane == "copy":
        size = device._copy_workers
    elif lane == "priority" and device.kind == "cpu":
        pool = "cpu-priority"
    elif device.kind == "gpu":
        size = _GPU_WORKERS
    first, spare = 1 + size * is_second, 1 + 2 * size + is_second
    return Duty(pool, loop, range(first, first + size), range(spare, _LAST_NUMBER, 2))
