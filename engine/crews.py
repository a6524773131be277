"""A ready queue and the threads that serve it.

It has a fixed number of places. A thread that blocks in an engine wait calls a stand-in, and when
it returns some thread steps down (`core/blocking.py`). That one stays in reserve for a while.
"""

import contextlib
import ctypes
import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from weftline.engine import compiled, staffing, workers
from weftline.engine.core import state
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.device import Device
from weftline.engine.options import TUNINGS, Options
from weftline.jit import memory
from weftline.jit.locks import Bell

if TYPE_CHECKING:
    from weftline.engine.cuda.cards import Stream

_TIME_IN_RESERVE = 1.0  # Seconds.

_this_thread = threading.local()


class Duty(NamedTuple):
    pool: str
    loop: Callable[[Any], bool]  # One of `core/worker.py`'s.
    numbers: range  # Of the threads that it starts with.
    spare_numbers: range


class Crew:
    """It stays in `by_address`, and so keeps its queue's memory, for as long as its device lives.

    A push, an operator or a failure may have the address of a queue that was sealed long ago. But
    each of those refers to the device, as do the queue's threads and the route to it.
    """

    def __init__(
        self,
        scheduler: Any,
        device: Device,
        duty: Duty,
        options: Options,
        by_address: "dict[int, Crew]",
    ) -> None:
        self.duty = duty
        self.scheduler = scheduler
        self.threads: dict[int, threading.Thread] = {}
        self.queue = memory.allocate(state.Queue)
        self.address = ctypes.addressof(self.queue)
        self.queue.best = NOTHING_READY
        self.state = crew = self.queue.crew
        crew.scheduler, crew.size = ctypes.addressof(scheduler), len(duty.numbers)
        crew.tuning, crew.cores = TUNINGS.index(options.tuning), options.cores
        crew.thread_limit = options.thread_limit
        crew.is_gpu = device.kind == "gpu"
        crew.is_inline = crew.is_naive = options.mode == "naive"
        self._is_staffed = False
        self._reserve: list[threading.Lock] = []  # Each is held, and a thread waits for it.
        self.device = weakref.ref(device, functools.partial(by_address.pop, self.address))
        by_address[self.address] = self

    def name_of(self, number: int) -> str:
        return f"weftline-{self.duty.pool}-{number}"

    @property
    def awake(self) -> int:
        """Roughly, how many of its threads are neither asleep nor in reserve."""
        alive = sum(thread.is_alive() for thread in dict(self.threads).values())
        return int(alive - self.state.sleeping - len(self._reserve))

    def staff(self) -> None:
        if not self._is_staffed:
            for number in self.duty.numbers:
                self._start(number)
            self._is_staffed = True

    def call_stand_in(self) -> None:
        try:
            self._reserve.pop().release()
        except IndexError:
            numbers = self.duty.numbers if self._is_staffed else ()
            if not any(map(self._start, itertools.chain(numbers, self.duty.spare_numbers))):
                raise RuntimeError("too many operators of one pool are waiting") from None

    def dismiss(self) -> None:
        compiled.dismiss(self.address)
        with contextlib.suppress(IndexError):
            while True:
                self._reserve.pop().release()

    def _start(self, number: int) -> bool:
        if number in self.threads:
            return False
        serve, engine = functools.partial(self._serve, number, self.device()), self.scheduler.engine
        name = self.name_of(number)
        return staffing.fill_post(self.threads, number, name, serve, memory.object_at(engine))

    def _serve(self, number: int, device: Any) -> None:
        is_prepared = self._prepare(device)
        _this_thread.crew = self
        worker = memory.allocate(state.Worker)
        worker.queue, worker.number, worker.is_prepared = self.address, number, is_prepared
        has_stream = self.state.is_gpu and is_prepared
        with self._serving_stream(number, device) if has_stream else contextlib.nullcontext():
            while self.duty.loop(ctypes.byref(worker)):
                if not self._wait_in_reserve():
                    del self.threads[number]
                    break
        _this_thread.crew = None

    def _prepare(self, device: Device) -> bool:
        """Gives whether the calling thread is ready for all of the queue's operators."""
        return workers.try_to_prepare(device)

    def _serving_stream(
        self, number: int, device: Device
    ) -> contextlib.AbstractContextManager[None]:
        launches = self.duty.loop is compiled.serve_native
        stream: Stream = workers.state_for(device)
        return stream.serving(f"{self.name_of(number)}-lander" if launches else None)

    def _wait_in_reserve(self) -> bool:
        """Gives whether it was called."""
        call = threading.Lock()
        call.acquire()
        self._reserve.append(call)
        if self.state.is_dismissed or not call.acquire(timeout=_TIME_IN_RESERVE):
            with contextlib.suppress(ValueError):  # It was called at the last moment.
                self._reserve.remove(call)
                return False
        return True


class ShuffledCrew(Crew):
    """The only one in shuffle mode. `shuffling.py` says when it may start an operator."""

    def __init__(self, *arguments: Any) -> None:
        self.waits_changed = Bell()
        self.is_flushing = False  # Pushes have paused, so it runs until its queue is empty.
        super().__init__(*arguments)  # Last, since any wait can then find it in `by_address`.

    def _prepare(self, device: Device) -> bool:
        return False  # It serves every device, so each operator prepares for its own.


def own_crew() -> Crew | None:
    """The one in which the calling thread has a place."""
    return getattr(_this_thread, "crew", None)


def leave_crew() -> None:
    """For a worker that has forked, in the child."""
    _this_thread.crew = None
