"""Being called back when a signal fires, for those who must not block."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from weftline.engine import compiled
from weftline.engine.core import state
from weftline.engine.core.blocking import deallocate_signal_handle
from weftline.jit import memory
from weftline.jit.locks import RLock

if TYPE_CHECKING:
    from weftline.engine.engines import Engine


class Watch(compiled.carrier(state.SignalHandle, deallocate_signal_handle)):  # type: ignore[misc]
    """It takes over the waiter's reference to a signal, or `Engine._watch` gives it a chain."""

    def __init__(self, signal: int = 0) -> None:
        self._held = memory.payload(state.SignalHandle, self)
        self._held.signal = signal

    @property
    def signal(self) -> int:
        return int(self._held.signal)

    def subscribe(self, signal: int, engine: Engine, callback: Callable[[], object]) -> None:
        """Whoever delivers the engine's mail calls back, perhaps more than once."""
        compiled.subscribe(signal, engine._address, _Subscription(self, callback))


class _Subscription(memory.carrier(state.Letter)):  # type: ignore[misc]
    def __init__(self, watch: Watch, callback: Callable[[], object]) -> None:
        self.delivery = RLock()
        self._watch = watch  # An owner would discard a signal that nobody held, and this with it.
        self._callback = callback

    def settle(self) -> None:
        """All of it happens here, since none of it is the user's and it must not wait for that."""
        self._callback()
        self._callback = _nothing

    def deliver(self) -> None:
        pass


def _nothing() -> None:
    pass
