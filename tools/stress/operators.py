"""Turns a `Push` into a call on the engine, as its own kind of operator."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from weftline import engine as engines
from weftline.engine import Device, Engine, Native, cpu, tuner
from weftline.tools.stress import workload
from weftline.tools.stress.language import Push

Done = Callable[..., None]


class Injected(Exception):
    pass


class InjectedExit(BaseException):
    """F2 covers more than `Exception`."""


_own_devices: dict[int, Device] = {}


def device_of(number: int) -> Device:
    """Every third device is an embedder's own. Threads that race to make it all get the first."""
    if number % 3 != 2:
        return cpu(number)
    return _own_devices.get(number) or _own_devices.setdefault(
        number, Device("stress", number, workers=2)
    )


def options_of(operator: Push) -> dict[str, Any]:
    return {
        "name": str(operator.number),
        "device": device_of(operator.device),
        "lane": operator.lane,
        "priority": operator.priority,
        "always": operator.always,
        "nbytes": operator.nbytes,
    }


class Launcher:
    """While it is `running`, a thread of its own completes the asynchronous operators."""

    def __init__(self, engine: Engine, memory: workload.Memory, complaints: list[str]) -> None:
        self._engine, self._memory, self._complaints = engine, memory, complaints
        self._started: queue.SimpleQueue[tuple[Done, Push] | None] = queue.SimpleQueue()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        completer = threading.Thread(target=self._complete_all, name="completer", daemon=True)
        completer.start()
        try:
            yield
        finally:
            self._started.put(None)
            completer.join()

    def push(
        self,
        operator: Push,
        reads: Sequence[object],
        writes: Sequence[object],
        inputs: Sequence[object] = (),
        body: Callable[[], None] | None = None,
    ) -> Any:
        """Gives the Future, if it is to have one."""
        engine, address = self._engine, self._memory.addresses[operator.number]
        push: Any = engine.submit if operator.future else engine.push
        options = options_of(operator)
        match operator.kind:
            case "callable":
                return push(self.call, reads, writes, args=(operator, body, *inputs), **options)
            case "kernel":
                return push(workload.serial_kernel, reads, writes, args=(address,), **options)
            case "bound kernel":
                return push(workload.serial_kernel.bind(address), reads, writes, **options)
            case "parallel kernel":
                with tuner.force("parallel") if operator.number % 3 else contextlib.nullcontext():
                    return push(workload.parallel_kernel, reads, writes, args=(address,), **options)
            case "native":
                return push(Native(workload.NATIVE, address), reads, writes, **options)
            case "async":
                return engine.push_async(self._start, reads, writes, args=(operator,), **options)
        raise ValueError(f"there is no kind of operator called {operator.kind!r}")

    def finalizer(self, operator: Push) -> Callable[[], None]:
        def finalize() -> None:
            workload.enter_task(self._memory.addresses[operator.number])
            self._finish(operator)

        finalize.__name__ = finalize.__qualname__ = str(operator.number)
        return finalize

    def call(self, operator: Push, body: Callable[[], None] | None, *inputs: int) -> int:
        workload.enter_task(self._memory.addresses[operator.number])
        self._check_worker(operator)
        if body is not None:
            body()
        digest = self._finish(operator, sum(inputs))
        if operator.fails:
            raise (Injected if operator.number % 4 else InjectedExit)(_cause(operator))
        return digest

    def _check_worker(self, operator: Push) -> None:
        worker = engines.current_worker()
        place = worker and (worker.device, worker.lane)
        if operator.lane != "priority" and place != (device_of(operator.device), operator.lane):
            self._complaints.append(f"operator {operator.number} ran on {place}")

    def _finish(self, operator: Push, extra: int = 0) -> int:
        finish = workload.finish_task_without_gil if operator.lingers else workload.finish_task
        digest: int = finish(self._memory.addresses[operator.number], extra)
        return digest

    def _start(self, done: Done, operator: Push) -> None:
        """The operator's number chooses among the ways that L2 gives it to end."""
        workload.enter_task(self._memory.addresses[operator.number])
        if operator.number % 3:
            self._started.put((done, operator))
        elif operator.fails and operator.number % 2:
            self._finish(operator)
            raise Injected(_cause(operator))
        else:
            self._complete(done, operator)

    def _complete(self, done: Done, operator: Push) -> None:
        self._finish(operator)
        if not operator.fails:
            done()
        elif operator.number % 5:  # Otherwise it fails by dropping `done`.
            done(Injected(_cause(operator)))

    def _complete_all(self) -> None:
        while started := self._started.get():
            self._complete(*started)
            del started


def _cause(operator: Push) -> str:
    return f"injected in {operator.number}"
