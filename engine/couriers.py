"""Delivering an engine's mail: promises, probes and subscriptions whose time has come."""

import ctypes
import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from weftline.engine import compiled, staffing, threads
from weftline.jit import memory
from weftline.jit.locks import RLock, try_under

_PATIENCE = 0.2  # Seconds, for another thread's delivery. It may be in a callback that blocks.


class Letter(Protocol):
    # Held for each step, which refers to a Future: `waitall` must not then ask if that was dropped.
    delivery: RLock

    def settle(self) -> None:
        """The part that runs none of the user's code. Both may be called again."""

    def deliver(self) -> None: ...


def call_back(callback: Callable[[Any], object], argument: object) -> None:
    """It has no caller to raise to, and the other callbacks are still to run."""
    try:
        callback(argument)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and threads.current_number() >= 0:
            raise
        logging.getLogger("weftline").exception("exception in the callback %r", callback)


class Courier:
    """Any thread may deliver. The courier's own does it when no other is about to."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._mail = scheduler.mail
        self._taking = RLock()
        self._inbox: dict[Letter, Letter] = {}
        self._thread: dict[int, threading.Thread] = {}
        self._is_dismissed = self.is_on_duty = False

    def start(self) -> bool:
        """Gives whether its thread is on duty."""
        if not (self.is_on_duty or self._is_dismissed or self._scheduler.is_closed):
            engine = memory.object_at(self._scheduler.engine)
            try:
                staffing.fill_post(self._thread, 0, "weftline-courier", self._serve, engine)
                self.is_on_duty = not self._is_dismissed
            except RuntimeError:
                if staffing.can_start():
                    raise
        return self.is_on_duty

    def dismiss(self) -> None:
        self._is_dismissed, self.is_on_duty = True, False
        self._ring()
        staffing.join_all(self._thread)

    def deliver(self, *, patiently: bool = False) -> None:
        """With patience, what other threads are in the middle of delivering is waited for."""
        try:
            with self._taking:  # Without the GIL, letters are for a moment in neither place.
                if self._mail.letters:
                    compiled.take_mail(ctypes.addressof(self._scheduler), self._inbox)
            if not (letters := [*self._inbox]):
                return
            patience = _PATIENCE if patiently else 0
            for step in (self._settle, self._finish):
                for letter in letters:
                    if not try_under(letter.delivery, patience, step, letter):
                        patience = 0
        except BaseException:
            self._ring()
            raise

    def await_others(self, matters: Callable[[Any], bool]) -> Iterator[None]:
        """Patience for those who must not block: it yields while they are to sleep for a moment."""
        letters = [*map(weakref.ref, filter(matters, [*self._inbox]))]
        give_up = time.monotonic() + _PATIENCE
        while any(each() in self._inbox for each in letters) and time.monotonic() < give_up:
            yield

    def _settle(self, letter: Letter) -> None:
        if letter in self._inbox:
            letter.settle()

    def _finish(self, letter: Letter) -> None:
        if letter in self._inbox:
            letter.settle()  # In case another thread began that, and was interrupted.
            letter.deliver()
            self._inbox.pop(letter, None)

    def _ring(self) -> None:
        compiled.ring(ctypes.addressof(self._mail))

    def _serve(self) -> None:
        while not self._is_dismissed:
            compiled.await_bell(ctypes.addressof(self._mail))
            self.deliver()
