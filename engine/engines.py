"""`Engine`: the Python face of one scheduler."""

from __future__ import annotations

import ctypes
import itertools
import random
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, Self

from weftline.engine import compiled, frames, graphs, options
from weftline.engine.census import Pending, callees_on, unfinished
from weftline.engine.core import control, state, waits
from weftline.engine.core import push as pushes
from weftline.engine.core.sync import FOREVER
from weftline.engine.couriers import Courier
from weftline.engine.crews import Crew
from weftline.engine.dependencies import vars_of
from weftline.engine.device import Device
from weftline.engine.errors import EngineError
from weftline.engine.futures import Future
from weftline.engine.groups import Group
from weftline.engine.ledger import Bulletin, Ledger
from weftline.engine.native import Native
from weftline.engine.options import MAX_PENDING, MAX_PENDING_BYTES, Choices, Options
from weftline.engine.pools import Pools
from weftline.engine.watches import Watch
from weftline.engine.workers import LANES
from weftline.jit import memory

_PUSH_PARAMETERS = (
    "fn, reads=None, writes=None, *, args=(), device=None, lane='compute', priority=0, name=None, "
    "always=False, infer=True, nbytes=0"
)
_PUSH_DOC = """Queue `fn(*args)`, to run after earlier operators that it conflicts with.

`fn` is a callable, a kernel, a bound kernel or a `Native`. Arrays in `args` add to `reads` and
`writes` unless `infer` is false. Among ready operators a higher `priority` starts first. An
`always` operator runs even if a failure has poisoned its variables. `nbytes` counts against
`max_pending_bytes` until the operator ends."""
_PUSH_ASYNC_DOC = """Like `push`, but calls `fn(done, *args)`.

The operator holds its variables, but no worker, until `done()` or `done(exception)` is called
from any thread."""
_WAIT_DOC = """Wait for earlier writes to these variables; with `write`, for earlier reads too.

Raises the failure that poisoned them, if any, or `TimeoutError` after `timeout` seconds."""


class _Unchanged:
    def __repr__(self) -> str:
        return "<unchanged>"


_UNCHANGED: Any = _Unchanged()
_NO_LIMIT = 2**62

_identities = itertools.count(1)
open_engines: weakref.WeakValueDictionary[int, Engine] = weakref.WeakValueDictionary()
closed_with_failures: dict[Engine, None] = {}  # That a Future or a group had yet to raise.

_Base = compiled.carrier(state.EngineState, control.deallocate_engine)


def _method(function: Any, parameters: str = "*args", doc: str = "") -> Any:
    """A function of the core as a builtin method. CPython takes its signature from this heading."""
    name = function.__name__
    heading = f"{name}($self, /, {parameters})\n--\n\n"
    return compiled.library.builtins(function, name, heading + doc).method_of(_Base)


class Engine(_Base):  # type: ignore[misc,valid-type]
    """A scheduler with pools of its own. Close it, or use it in a `with` block, to end them.

    `workers` is the size of each CPU device's compute pool, by default the number of usable cores.
    In `mode="naive"` there are no threads, and each push runs on its caller. `mode="shuffle"` runs
    one operator at a time, in a legal order drawn from `seed`. A push blocks past `max_pending`
    operators or `max_pending_bytes`; None lifts a limit. `check` fails an operator that changes an
    array which it declared only as read.
    """

    __module__ = "weftline.engine"

    Group = Group

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        engine: Self = super().__new__(cls)
        engine._chosen, engine._options = Choices(), None
        engine._start_afresh()
        return engine

    def __init__(
        self,
        *,
        mode: str = "threaded",
        workers: int | None = None,
        max_pending: int | None = MAX_PENDING,
        max_pending_bytes: int | None = MAX_PENDING_BYTES,
        check: bool = False,
        seed: int | None = None,
    ) -> None:
        self._chosen: Choices = Choices(mode, workers, check, max_pending, max_pending_bytes, seed)
        self._apply(options.resolve(self._chosen))

    if TYPE_CHECKING:

        def push(
            self,
            fn: Callable[..., object] | Native,
            reads: Iterable[object] | None = None,
            writes: Iterable[object] | None = None,
            *,
            args: Sequence[object] = (),
            device: Device | None = None,
            lane: str = "compute",
            priority: int = 0,
            name: str | None = None,
            always: bool = False,
            infer: bool = True,
            nbytes: int = 0,
        ) -> None: ...

        def wait(
            self, *vars: object, write: bool = False, timeout: float | None = None
        ) -> None: ...

        push_async = _push_deletion = push
    else:
        push = _method(pushes.push, _PUSH_PARAMETERS, _PUSH_DOC)
        push_async = _method(pushes.push_async, _PUSH_PARAMETERS, _PUSH_ASYNC_DOC)
        wait = _method(waits.wait, "*vars, write=False, timeout=None", _WAIT_DOC)
        _push_deletion = _method(pushes.push_deletion)

    _push_promised = _method(pushes.push_promised)
    _drain = _method(waits.drain)
    _watch = _method(waits.watch)

    def submit(
        self,
        fn: Callable[..., object] | Native,
        reads: Iterable[object] | None = None,
        writes: Iterable[object] | None = None,
        **keywords: Any,
    ) -> Future:
        """Like `push`, and with its keywords. Returns a Future for what `fn` returns."""
        future = Future(self)
        promise = future._promise
        arguments = promise.var, promise.returned, promise, fn, reads, writes
        if self._settings().mode != "naive" and (self._courier.is_on_duty or self._courier.start()):
            self._push_promised(*arguments, **keywords)
        else:
            frames.run_detached(self._push_detached(*arguments, **keywords))
            self._start_courier()  # In case another thread has just left naive mode.
        return future

    def capture(self) -> AbstractContextManager[graphs.Graph]:
        """`with capture() as graph:` records this thread's pushes, for `graph.replay()` to make."""
        self._check_open()
        return graphs.Capture(self)

    def cancel(self) -> None:
        """Fail the operators that have not started, except `always` ones. Later pushes run."""
        self._check_open()
        self._cancel(None)

    def pending(self) -> list[Pending]:
        """The unfinished operators, in push order, with what each waits for."""
        return [entry.as_pending() for entry in unfinished(self._address)]

    async def wait_async(
        self, *vars: object, write: bool = False, timeout: float | None = None
    ) -> None:
        """`wait` for asyncio: other tasks run meanwhile. Cancelling it cancels no operator."""
        from weftline.engine import awaiting  # It imports asyncio, which is slow to load.

        await awaiting.variables(self, vars, bool(write), options.in_nanoseconds(timeout))

    def waitall(self, timeout: float | None = None) -> None:
        """Wait for everything pushed so far, and raise what failed as an `OperatorError`.

        Raises `TimeoutError` after `timeout` seconds.
        """
        self._check_open()
        self._finish(timeout)

    def delete(self, var: object, finalizer: Callable[[], object] | None = None) -> None:
        """Retire a variable after its earlier users, then call `finalizer()`, whatever failed."""
        self._push_deletion(
            delete if finalizer is None else finalizer, None, vars_of(var), always=True
        )

    def stats(self) -> dict[str, int]:
        """The size of a compute pool, and counts of operators since the engine was made."""
        counts = (ctypes.c_int64 * 4)()
        compiled.count_operators(self._address, counts)
        pushed, completed, failed, skipped = counts
        return {
            "workers": self._settings().workers,
            "pushed": pushed,
            "completed": completed,
            "failed": failed,
            "skipped": skipped,
            "pending": pushed - completed - failed - skipped,
        }

    def settings(self) -> dict[str, Any]:
        """The options in force, as `configure` takes them. In shuffle mode `seed` is never None."""
        return {name: getattr(self._settings(), name) for name in Choices._fields}

    def c_api(self) -> object:
        """A capsule named "weftline.c_api", with the table of `weftline.h` for this engine."""
        from weftline.engine.capi import tables  # It has a library of its own to load.

        self._check_open()
        return tables.capsule_for(self)

    def configure(
        self,
        *,
        mode: str = _UNCHANGED,
        workers: int | None = _UNCHANGED,
        max_pending: int | None = _UNCHANGED,
        max_pending_bytes: int | None = _UNCHANGED,
        check: bool = _UNCHANGED,
        seed: int | None = _UNCHANGED,
    ) -> None:
        """Wait as `waitall` does, then change the options that are given."""
        given = Choices(mode, workers, check, max_pending, max_pending_bytes, seed)._asdict()
        chosen = self._chosen._replace(**{k: v for k, v in given.items() if v is not _UNCHANGED})
        settings = options.resolve(chosen)
        self.waitall()
        sealed = self._reroute(chosen, settings)
        self._drain(FOREVER)  # For what other threads pushed in the meantime.
        self._pools.dismiss(sealed)

    def close(self) -> None:
        """Finish the work, end the threads, and raise what failed. Closing again does nothing."""
        self._drain(FOREVER)  # First, so that operators may still push.
        with self._pools.lock:
            self._scheduler.is_closed = True
            sealed = self._pools.seal()
        self._drain(FOREVER)
        self._dismiss(sealed)
        try:
            self._finish(None)
        finally:
            open_engines.pop(self._identity, None)
            closed_with_failures[self] = None
            for engine in [*closed_with_failures]:
                if not engine._ledger.has_unreported():
                    closed_with_failures.pop(engine, None)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._scheduler.is_closed or self._options is None:
            return f"<Engine, {'closed' if self._scheduler.is_closed else 'not used yet'}>"
        return f"<Engine, mode={self._options.mode!r}, workers={self._options.workers}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Engine cannot be copied or pickled")

    def _start_afresh(self) -> None:
        self._identity = next(_identities)
        self._address = compiled.create_scheduler()
        if not self._address:
            raise MemoryError
        self._scheduler = scheduler = memory.view(state.Scheduler, self._address)
        scheduler.identity, scheduler.engine = self._identity, id(self)
        scheduler.runtime = ctypes.addressof(compiled.runtime)
        self._pools = Pools(scheduler)
        self._ledger = Ledger(scheduler, self._pools)
        self._courier = Courier(scheduler)
        if self._options is not None:
            self._apply(self._options)
        memory.payload(state.EngineState, self).scheduler = self._address
        open_engines[self._identity] = self

    def _settings(self) -> Options:
        """The default engine reads the environment on first use, not at import."""
        return self._options or self._apply(options.resolve(self._chosen))

    def _apply(self, settings: Options) -> Options:
        scheduler, backlog = self._scheduler, self._scheduler.admission.backlog
        backlog.most_count = min(settings.max_pending or _NO_LIMIT, _NO_LIMIT)
        backlog.most_bytes = min(settings.max_pending_bytes or _NO_LIMIT, _NO_LIMIT)
        backlog.credit_count = 0
        scheduler.checks, scheduler.is_shuffled = settings.check, settings.mode == "shuffle"
        if scheduler.is_shuffled:
            scheduler.admission.shuffle = random.Random(settings.seed).getrandbits(63)
        self._options: Options | None = settings
        return settings

    def _reroute(self, chosen: Choices, settings: Options) -> list[Crew]:
        """Send later pushes to new queues with these settings, and give the old queues."""
        with self._pools.lock:
            self._chosen = chosen
            self._apply(settings)
            return self._pools.seal()

    def _dismiss(self, drained: list[Crew]) -> None:
        self._pools.dismiss(drained, janitor_too=True)
        self._courier.dismiss()

    def _retire(self, device: Device, cancelled: type) -> None:
        """End a device's threads: at once, or if it has work, after all that was pushed so far.

        Operators whose callee is of the type `cancelled` are that, and are in its queues already.
        """
        with self._pools.lock:
            sealed = self._pools.seal(device)
        if not sealed or self._scheduler.is_closed:
            return
        if all(type(callee) is cancelled for callee in callees_on(self._address, device)):
            return self._pools.send_off(sealed)
        self._start_courier()
        drained = Watch(compiled.watch_all(self._address))
        drained.subscribe(drained.signal, self, lambda: self._pools.send_off(sealed))

    def _start_courier(self) -> None:
        if self._settings().mode != "naive":
            self._courier.start()

    def _push_detached(self, *arguments: Any, **keywords: Any) -> Generator[None, None, None]:
        """A generator, since a suspended one's frame has no caller.

        In naive mode a failure's traceback leads here. If it led on to the frames that hold the
        Future, only the garbage collector could find that this had been dropped.
        """
        self._push_promised(*arguments, **keywords)
        yield

    def _cancel(self, group: int | None) -> None:
        compiled.cancel_all(self._address, group)
        if self._scheduler.has_inline_queues:  # There may be no courier.
            self._courier.deliver()

    def _crew_for(self, device: object, lane: str, python: bool) -> Crew:
        with self._pools.lock:
            self._check_open()
            crew = self._pools.crew_for(self._settings(), device, lane, python)
        self._pools.open_route(crew, device, lane, python)
        return crew

    def _check_open(self) -> None:
        if self._scheduler.is_closed:
            raise EngineError("the engine is closed")

    def _finish(self, timeout: float | None) -> None:
        held = self._ledger.bulletin.copy()
        try:
            epoch = self._drain(options.in_nanoseconds(timeout))
            self._courier.deliver(patiently=True)
            self._ledger.raise_drained(epoch, held)
        finally:
            held.clear()

    # The core calls these.

    def _route(self, device: object, lane: str, python: bool | None) -> tuple[int, int]:
        return self._crew_for(device, lane, bool(python)).address, LANES.index(lane)

    def _deliver(self) -> None:
        self._courier.deliver()

    def _after_inline(self, sequence: int, has_run: bool | None) -> None:
        # What is held up inside an operator is left to the outermost push.
        if not compiled.is_in_operator(self._address):
            self._pools.run_inline_queues()
            if not has_run:  # It may conflict with another thread's push.
                self._drain(FOREVER)
        compiled.collect(self._address)
        self._courier.deliver()
        if self._settings().mode == "naive":  # And not just short of threads.
            self._ledger.raise_pushed(sequence)

    def _serve_inline(self) -> None:
        self._pools.run_inline_queues()
        self._courier.deliver()

    def _conclude_wait(self, first_signal: int, bulletin: Bulletin) -> None:
        held = [bulletin]
        del bulletin
        self._ledger.raise_found(first_signal, held)


def all_open() -> list[Engine]:
    """Iterating over the weak dictionary itself raises if another thread makes an engine."""
    return [engine for each in open_engines.valuerefs() if (engine := each()) is not None]


def delete() -> None:
    """The finalizer of a deletion that was given none."""


default = Engine.__new__(Engine)  # Without `__init__`, its options come from the environment.
