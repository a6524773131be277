"""An engine's pools: which queue a push goes to, and the threads that serve each queue."""

import ctypes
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

    def __init__(self, scheduler: Any, pool: str, options: Options) -> None:
        self.pool = pool
        self.threads: dict[int, threading.Thread] = {}
        self.state = memory.allocate(state.Queue)
        self.address = ctypes.addressof(self.state)
        self.state.best = NOTHING_READY
        crew = self.state.crew
        crew.scheduler, crew.tuning = ctypes.addressof(scheduler), TUNINGS.index(options.tuning)
        crew.cores, crew.thread_limit = options.cores, options.thread_limit

    @property
    def is_inline(self) -> bool:
        return bool(self.state.crew.is_inline)

    @property
    def is_asleep(self) -> bool:
        return bool(self.state.crew.sleeping == len(self.threads))


class Pools:
    """Threads start on first need. While they run they keep `owner` alive."""

    def __init__(self, scheduler: Any) -> None:
        self.lock = threading.RLock()
        self._scheduler = scheduler
        self._routes: dict[str, tuple[dict[object, int], ...]] = {lane: ({}, {}) for lane in LANES}
        self._open: dict[tuple[str, bool], Queue] = {}
        self._numbers: dict[str, itertools.count[int]] = {}
        self._devices: set[Device] = set()  # Operators borrow theirs.
        self._janitor: threading.Thread | None = None
        # A pusher may still hold the address of a sealed queue, so none is freed before the engine.
        self.by_address: dict[int, Queue] = {}
        scheduler.routes = id(self._routes)

    def route(self, owner: object, options: Options, given: object, lane: str, python: bool) -> int:
        """The address of the queue for a push, which the core then finds by itself.

        The caller holds the lock.
        """
        device = _check(given, lane)
        self._devices.add(device)
        pool = "cpu-priority" if lane == "priority" else f"{device.kind}{device.index}-{lane}"
        queue = self._open.get((pool, python))
        if queue is None:
            queue = self._open[pool, python] = Queue(self._scheduler, pool, options)
            self.by_address[queue.address] = queue
            try:
                self._staff(owner, queue, options, lane, python)
            except BaseException:
                if not queue.threads:
                    del self._open[pool, python]
                raise
        self._routes[lane][python][given] = queue.address
        if given is None and lane == LANES[0]:
            self._scheduler.default_queues[python] = queue.address
        return queue.address

    def _staff(
        self, owner: object, queue: Queue, options: Options, lane: str, python: bool
    ) -> None:
        crew = queue.state.crew
        if options.mode == "naive":
            crew.is_inline = True
            return
        numbers = self._numbers.setdefault(queue.pool, itertools.count(1))
        serve = compiled.serve_callables if python else compiled.serve_native
        try:
            if self._janitor is None:
                self._janitor = _start("janitor", compiled.serve_as_janitor, self._scheduler, owner)
            for _ in range(_COPY_WORKERS if lane == "copy" else options.workers):
                worker = memory.allocate(state.Worker)
                worker.queue, worker.number = queue.address, next(numbers)
                name = f"{queue.pool}-{worker.number}"
                queue.threads[worker.number] = _start(name, serve, worker, owner)
                crew.size = len(queue.threads)
        except RuntimeError:
            # Some Pythons start no thread once the main script has ended.
            if queue.threads or threading.main_thread().is_alive():
                raise
            crew.is_inline = True

    def seal(self) -> list[Queue]:
        """Send later pushes back to `route`. The caller holds the lock."""
        sealed, self._open = [*self._open.values()], {}
        for table in itertools.chain(*self._routes.values()):
            table.clear()
        self._scheduler.default_queues[:] = 0, 0
        self._numbers.clear()
        for queue in sealed:
            compiled.seal(queue.address)
        return sealed

    def queues(self) -> list[Queue]:
        return [*self.by_address.values()]

    def run_inline_queues(self) -> None:
        inline = [queue.address for queue in self.queues() if queue.is_inline]
        while any(map(compiled.run_one_queued, inline)):
            pass

    def dismiss(self, *, janitor_too: bool = False) -> None:
        """End the threads of sealed queues, which must have drained."""
        sealed = [queue for queue in self.queues() if queue.state.crew.is_sealed]
        leaving = [thread for queue in sealed for thread in queue.threads.values()]
        for queue in sealed:
            compiled.dismiss(queue.address)
        if janitor_too and self._janitor is not None:
            compiled.dismiss_janitor(ctypes.byref(self._scheduler))
            leaving.append(self._janitor)
        for thread in leaving:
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


def _start(name: str, serve: Callable[[Any], None], record: Any, owner: object) -> threading.Thread:
    def run(keep_alive: object) -> None:
        threads.mark_as_worker()
        serve(ctypes.byref(record))

    thread = threading.Thread(target=run, args=(owner,), name=f"weftline-{name}", daemon=True)
    thread.start()
    return thread
