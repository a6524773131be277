"""An engine's pools: which queue a push goes to, and the threads that serve each queue."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

from weftline.engine import compiled, threads
from weftline.engine.core import state
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.device import Device, cpu
from weftline.engine.errors import EngineError
from weftline.engine.options import TUNINGS, Options
from weftline.jit import memory

LANES = ("compute", "copy", "priority")
_COPY_WORKERS = 1


class Queue:
    """One ready queue of a pool, with its threads."""

    def __init__(
        self, scheduler: int, pool: str, python: bool, numbers: range, options: Options
    ) -> None:
        self.pool = pool
        self.python = python
        self.numbers = numbers  # Of its threads.
        self.threads: dict[int, threading.Thread] = {}
        self.state = memory.allocate(state.Queue)
        self.address = ctypes.addressof(self.state)
        self.state.best = NOTHING_READY
        self.crew = crew = self.state.crew
        crew.scheduler, crew.size, crew.is_inline = scheduler, len(numbers), options.mode == "naive"
        crew.tuning, crew.cores = TUNINGS.index(options.tuning), options.cores
        crew.thread_limit = options.thread_limit

    def name_of(self, number: int) -> str:
        return f"weftline-{self.pool}-{number}"

    @property
    def is_idle(self) -> bool:
        return bool(self.crew.is_dismissed or self.crew.sleeping == len(self.threads))

    def serve(self, number: int) -> None:
        worker = memory.allocate(state.Worker)
        worker.queue, worker.number = self.address, number
        (compiled.serve_callables if self.python else compiled.serve_native)(ctypes.byref(worker))


class Pools:
    """Threads start on first need. While they run they keep their engine alive."""

    def __init__(self, scheduler: Any) -> None:
        self.lock = threading.RLock()
        # A pusher may still hold the address of a sealed queue, so none is freed before the engine.
        self.by_address: dict[int, Queue] = {}
        self._inline: list[Queue] = []
        self._scheduler = scheduler
        self._address = ctypes.addressof(scheduler)
        self._routes: dict[str, tuple[dict[object, int], ...]] = {lane: ({}, {}) for lane in LANES}
        self._open: dict[tuple[str, bool], Queue] = {}
        self._janitor: dict[int, threading.Thread] = {}
        scheduler.routes = id(self._routes)

    def queue_for(self, options: Options, device: object, lane: str, python: bool) -> Queue:
        """The caller holds the lock."""
        chosen = _check(device, lane)
        pool = "cpu-priority" if lane == "priority" else f"{chosen.kind}{chosen.index}-{lane}"
        if (pool, python) not in self._open:
            size = _COPY_WORKERS if lane == "copy" else options.workers
            first = 1 + size * ((pool, not python) in self._open)
            queue = Queue(self._address, pool, python, range(first, first + size), options)
            self.by_address[queue.address] = queue
            self._open.setdefault((pool, python), queue)
        return self._open[pool, python]

    def open_route(self, engine: object, queue: Queue, device: object, lane: str) -> None:
        """Start the queue's threads, then let the core find it without asking.

        Starting takes no lock, since a finalizer may push from a thread that is starting up.
        """
        if not queue.crew.is_inline:
            self._staff(engine, queue)
        with self.lock:
            if queue.crew.is_inline and queue not in self._inline:
                self._set_inline([*self._inline, queue])
            if not queue.crew.is_sealed:
                self._routes[lane][queue.python][device] = queue.address
                if device is None and lane == LANES[0]:
                    self._scheduler.default_queues[queue.python] = queue.address

    def _staff(self, engine: object, queue: Queue) -> None:
        try:
            tidy = functools.partial(compiled.serve_as_janitor, self._address)
            _fill_post(self._janitor, 0, "weftline-janitor", tidy, engine)
            for number in queue.numbers:
                serve = functools.partial(queue.serve, number)
                _fill_post(queue.threads, number, queue.name_of(number), serve, engine)
        except RuntimeError:
            # Some Pythons start no thread once the main script has ended.
            if queue.threads or threading.main_thread().is_alive():
                raise
            queue.crew.is_inline = True

    def seal(self) -> list[Queue]:
        """Send later pushes to new queues, and give all the old. The caller holds the lock."""
        sealed = self.queues()
        self._open = {}
        for table in itertools.chain(*self._routes.values()):
            table.clear()
        self._scheduler.default_queues[:] = 0, 0
        for queue in sealed:
            compiled.seal(queue.address)
        return sealed

    def queues(self) -> list[Queue]:
        return [*self.by_address.values()]

    def _set_inline(self, queues: list[Queue]) -> None:
        self._inline, self._scheduler.has_inline_queues = queues, bool(queues)

    def run_inline_queues(self) -> None:
        while any(compiled.run_one_queued(queue.address) for queue in self._inline):
            pass

    def dismiss(self, drained: list[Queue], *, janitor_too: bool = False) -> None:
        """End the threads of queues that were sealed and have drained since."""
        with self.lock:
            self._set_inline([queue for queue in self._inline if queue not in drained])
        for queue in drained:
            compiled.dismiss(queue.address)
        posts = [queue.threads for queue in drained]
        if janitor_too:
            compiled.dismiss_janitor(self._address)
            posts.append(self._janitor)
        for thread in [thread for each in posts for thread in dict(each).values()]:
            if thread is not threading.current_thread():  # A finalizer can close an engine.
                thread.join()


def _check(device: object, lane: object) -> Device:
    if not isinstance(lane, str) or lane not in LANES:
        raise ValueError(f"lane must be one of {', '.join(LANES)}; got {lane!r}")
    if device is None:
        return cpu(0)
    if not isinstance(device, Device):
        raise TypeError(f"device must be a device such as engine.cpu(0), got {device!r}")
    if device.kind != "cpu":
        raise EngineError(f"{device} is not available: this build has no GPU back end")
    return device


def _fill_post(
    posts: dict[int, threading.Thread],
    post: int,
    name: str,
    serve: Callable[[], None],
    engine: object,
) -> None:
    """Start a thread for a vacant post. If a race or a Ctrl-C leads to two, one leaves at once."""

    def run(keep_alive: object) -> None:
        if posts.setdefault(post, thread) is thread:
            threads.mark_as_worker()
            serve()

    if post not in posts:
        thread = threading.Thread(target=run, args=(engine,), name=name, daemon=True)
        thread.start()
        posts.setdefault(post, thread)
