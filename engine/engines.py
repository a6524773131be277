"""`Engine`: the Python face of one scheduler."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from weftline.engine import compiled, options
from weftline.engine.core import control, state, waits
from weftline.engine.core import push as pushes
from weftline.engine.core.sync import FOREVER
from weftline.engine.dependencies import vars_of
from weftline.engine.device import Device
from weftline.engine.errors import EngineError
from weftline.engine.ledger import Bulletin, Ledger
from weftline.engine.native import Native
from weftline.engine.pools import Pools
from weftline.jit import memory

_PUSH_PARAMETERS = (
    "fn, reads=None, writes=None, *, args=(), device=None, lane='compute', priority=0, name=None, "
    "always=False, infer=True"
)
_PUSH_DOC = """Queue `fn(*args)`, to run after earlier operators that it conflicts with.

`fn` is a callable, a kernel, a bound kernel or a `Native`. Arrays in `args` add to `reads` and
`writes` unless `infer` is false. Among ready operators a higher `priority` starts first. An
`always` operator runs even if a failure has poisoned its variables."""
_PUSH_ASYNC_DOC = """Like `push`, but calls `fn(done, *args)`.

The operator holds its variables, but no worker, until `done()` or `done(exception)` is called
from any thread."""
_WAIT_DOC = """Wait for earlier writes to these variables; with `write`, for earlier reads too.

Raises the failure that poisoned them, if any, or `TimeoutError` after `timeout` seconds."""

_identities = itertools.count(1)
open_engines: weakref.WeakValueDictionary[int, Engine] = weakref.WeakValueDictionary()

_Base = compiled.carrier(state.EngineState, control.deallocate_engine)


def _method(function: Any, parameters: str = "*args", doc: str = "") -> Any:
    """A function of the core as a builtin method. CPython takes its signature from this heading."""
    name = function.__name__
    heading = f"{name}($self, /, {parameters})\n--\n\n"
    return compiled.library.builtins(function, name, heading + doc).method_of(_Base)


class Engine(_Base):  # type: ignore[misc,valid-type]
    """A scheduler with pools of its own. Close it, or use it in a `with` block, to end them.

    `workers` is the size of each CPU device's compute pool, by default the number of usable cores.
    In `mode="naive"` there are no threads, and each push runs on its caller.
    """

    __module__ = "weftline.engine"

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        engine: Self = super().__new__(cls)
        engine._chosen, engine._options = (None, None), None
        engine._start_afresh()
        return engine

    def __init__(self, *, mode: str = "threaded", workers: int | None = None) -> None:
        self._chosen: tuple[str | None, int | None] = _checked(mode, workers)
        self._options: options.Options | None = options.resolve(*self._chosen)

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

    _drain = _method(waits.drain)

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

    def configure(self, *, mode: str | None = None, workers: int | None = None) -> None:
        """Wait as `waitall` does, then change the options that are given."""
        chosen = _checked(
            self._chosen[0] if mode is None else mode,
            self._chosen[1] if workers is None else workers,
        )
        settings = options.resolve(*chosen)
        self.waitall()
        with self._pools.lock:
            self._chosen, self._options = chosen, settings
            sealed = self._pools.seal()
        self._drain(FOREVER)  # For what other threads pushed in the meantime.
        self._pools.dismiss(sealed)

    def close(self) -> None:
        """Finish the work, end the threads, and raise what failed. Closing again does nothing."""
        self._drain(FOREVER)  # First, so that operators may still push.
        with self._pools.lock:
            self._scheduler.is_closed = True
            sealed = self._pools.seal()
        self._drain(FOREVER)
        self._pools.dismiss(sealed, janitor_too=True)
        try:
            self._finish(None)
        finally:
            open_engines.pop(self._identity, None)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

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
        memory.payload(state.EngineState, self).scheduler = self._address
        open_engines[self._identity] = self

    def _settings(self) -> options.Options:
        """The default engine reads the environment on first use, not at import."""
        if self._options is None:
            self._options = options.resolve(*self._chosen)
        return self._options

    def _check_open(self) -> None:
        if self._scheduler.is_closed:
            raise EngineError("the engine is closed")

    def _finish(self, timeout: float | None) -> None:
        held = self._ledger.bulletin.copy()
        try:
            epoch = self._drain(options.in_nanoseconds(timeout))
            if epoch is None:
                pending = self.stats()["pending"]
                raise TimeoutError(f"timed out waiting for {pending} unfinished operators")
            self._ledger.raise_drained(epoch, held)
        finally:
            held.clear()

    # The core calls these.

    def _route(self, device: object, lane: str, python: bool | None) -> int:
        with self._pools.lock:
            self._check_open()
            queue = self._pools.queue_for(self._settings(), device, lane, bool(python))
        self._pools.open_route(self, queue, device, lane)
        return queue.address

    def _after_inline(self, sequence: int, has_run: bool | None) -> None:
        # What is held up inside an operator is left to the outermost push.
        if not compiled.is_in_operator(self._address):
            self._pools.run_inline_queues()
            if not has_run:  # It conflicts with another thread's push.
                self._drain(FOREVER)
        compiled.collect(self._address)
        self._ledger.raise_pushed(sequence)

    def _serve_inline(self) -> None:
        self._pools.run_inline_queues()

    def _conclude_wait(self, first_signal: int, bulletin: Bulletin) -> None:
        held = [bulletin]
        del bulletin
        self._ledger.raise_found(first_signal, held)


def delete() -> None:
    """The finalizer of a deletion that was given none."""


def _checked(mode: str | None, workers: int | None) -> tuple[str | None, int | None]:
    return (
        None if mode is None else options.check_choice("mode", mode, options.MODES),
        None if workers is None else options.check_workers("workers", workers),
    )
