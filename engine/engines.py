"""`Engine`: the Python face of one scheduler."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from weftline.engine import compiled, options
from weftline.engine.core import push as pushes
from weftline.engine.core import state, waits
from weftline.engine.core.sync import FOREVER, SECOND
from weftline.engine.dependencies import vars_of
from weftline.engine.device import Device
from weftline.engine.errors import EngineError
from weftline.engine.ledger import Causes, Ledger
from weftline.engine.native import Native
from weftline.engine.pools import Pools
from weftline.jit import memory

_PARAMETERS = (
    "($self, /, fn, reads=None, writes=None, *, args=(), device=None, lane='compute', priority=0, "
    "name=None, always=False, infer=True)\n--\n\n"
)
_PUSH_DOC = """Queue `fn(*args)`, to run after earlier operators that it conflicts with.

`fn` is a callable, a kernel, a bound kernel or a `Native`. Arrays in `args` add to `reads` and
`writes` unless `infer` is false. Among ready operators a higher `priority` starts first. An
`always` operator runs even if a failure has poisoned its variables."""
_PUSH_ASYNC_DOC = """Like `push`, but calls `fn(done, *args)`.

The operator holds its variables, but no worker, until `done()` or `done(exception)` is called
from any thread."""

_INLINE_POLL = 0.005  # Seconds that a naive push waits for another thread's before looking again.
_LONGEST_TIMEOUT = 10**9  # Seconds. Anything longer would overflow the core's clock.

_identities = itertools.count(1)
open_engines: weakref.WeakValueDictionary[int, Engine] = weakref.WeakValueDictionary()

_Base = memory.carrier(state.EngineState)


def _method(function: Any, doc: str = "") -> Any:
    name = function.__name__
    factory = compiled.library.builtins(function, name, doc and name + _PARAMETERS + doc)
    return factory.method_of(_Base)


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

        push_async = _push_deletion = push
    else:
        push = _method(pushes.push, _PUSH_DOC)
        push_async = _method(pushes.push_async, _PUSH_ASYNC_DOC)
        _push_deletion = _method(pushes.push_deletion)

    _drain = _method(waits.drain)
    _await_variables = _method(waits.await_variables)

    def wait(self, *vars: object, write: bool = False, timeout: float | None = None) -> None:
        """Wait for earlier writes to these variables; with `write`, for earlier reads too.

        Raises the failure that poisoned them, if any, or `TimeoutError` after `timeout` seconds.
        """
        nanoseconds = FOREVER if timeout is None else _nanoseconds(timeout)
        inbox: Causes = {}
        inboxes = self._ledger.inboxes
        try:
            inboxes[id(inbox)] = inbox
            arrived = self._await_variables(vars, True if write else None, nanoseconds, inbox)
        finally:
            inboxes.pop(id(inbox), None)
        if not arrived:
            names = ", ".join(repr(var) for holder in vars for var in vars_of(holder))
            raise TimeoutError(f"still waiting for {names} after {timeout} s")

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
            self._pools.seal()
        self._drain(FOREVER)  # For what other threads pushed in the meantime.
        self._pools.dismiss()

    def close(self) -> None:
        """Finish the work, end the threads, and raise what failed. Closing again does nothing."""
        if self._identity not in open_engines:
            return
        self._drain(FOREVER)  # First, so that operators may still push.
        with self._pools.lock:
            self._scheduler.is_closed = True
            self._pools.seal()
        self._drain(FOREVER)
        self._pools.dismiss(janitor_too=True)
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
        self._scheduler = scheduler = memory.allocate(state.Scheduler)
        self._address = ctypes.addressof(scheduler)
        scheduler.identity, scheduler.engine = self._identity, id(self)
        scheduler.runtime = ctypes.addressof(compiled.runtime)
        compiled.open_scheduler(self._address)
        self._free = weakref.finalize(self, compiled.free_scheduler, ctypes.byref(scheduler))
        self._free.atexit = False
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
        nanoseconds = FOREVER if timeout is None else _nanoseconds(timeout)
        inbox: Causes = {}
        try:
            self._ledger.inboxes[id(inbox)] = inbox
            epoch = self._drain(nanoseconds)
            if epoch is None:
                pending = self.stats()["pending"]
                raise TimeoutError(f"{pending} operators are unfinished after {timeout} s")
            _raise_any(self._ledger.after_drain(epoch, inbox))
        finally:
            self._ledger.inboxes.pop(id(inbox), None)
            inbox.clear()

    # The core calls these.

    def _route(self, device: object, lane: str, python: bool | None) -> int:
        with self._pools.lock:
            self._check_open()
            return self._pools.route(self, self._settings(), device, lane, bool(python))

    def _after_inline(self, sequence: int, has_run: bool | None) -> None:
        self._pools.run_inline_queues()
        # It is held up by the parent that pushed it, which will run it, or by another thread's.
        if not has_run and not compiled.is_in_operator(self._address):
            while self._drain(_nanoseconds(_INLINE_POLL)) is None:
                self._pools.run_inline_queues()
        compiled.collect(self._address)
        _raise_any(self._ledger.after_inline(sequence))

    def _conclude_wait(self, first_signal: int, inbox: Causes) -> bool:
        _raise_any(self._ledger.after_wait(first_signal, inbox))
        return True


def delete() -> None:
    """The finalizer of a deletion that was given none."""


def _raise_any(error: BaseException | None) -> None:
    if error is not None:
        try:
            raise error
        finally:
            del (
                error
            )  # Or its traceback would hold it, and so the operator's arguments, in a cycle.


def _checked(mode: str | None, workers: int | None) -> tuple[str | None, int | None]:
    return (
        None if mode is None else options.check_choice("mode", mode, options.MODES),
        None if workers is None else options.check_workers("workers", workers),
    )


def _nanoseconds(timeout: float) -> int:
    if isinstance(timeout, str | bytes) or not hasattr(timeout, "__float__"):
        raise TypeError(f"timeout must be a number of seconds or None, got {timeout!r}")
    if not timeout >= 0:
        raise ValueError(f"timeout must be 0 or more, got {timeout!r}")
    return int(min(float(timeout), _LONGEST_TIMEOUT) * SECOND)
