"""A card that is in use, and the stream that each of its threads owns."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weftline.engine import compiled, staffing
from weftline.engine.core import state as core
from weftline.engine.core.gpu import (
    driver,
    flights,
    launches,
    running,
    state,
    storage,
    streams,
    transfers,
)
from weftline.engine.cuda import loading
from weftline.engine.device import gpu
from weftline.jit import gpus, memory
from weftline.jit.lowlevel import Library
from weftline.jit.markers import Compilable

_SERVICES: list[Compilable] = [
    *(launches.launch, transfers.upload, transfers.download, streams.stream, streams.when_done),
    *(storage.allocate, storage.free, storage.catch_up),
]
_NAME_BYTES = 256

library = Library(
    [*_SERVICES, running.run, flights.serve_as_lander, flights.dismiss_lander],
    decided_by=[Path(core.__file__).parent],
)
compiled.runtime.run_on_gpu = library.address(running.run)

_serve_as_lander = library.callable(flights.serve_as_lander, release_gil=True)
_dismiss_lander = library.callable(flights.dismiss_lander)
_cards: dict[int, Card] = {}


def opened(index: int) -> Card:
    with loading.lock:
        if index not in _cards:
            _cards[index] = card = Card(index)
            gpus.cards.append(card)
    return _cards[index]


class Card:
    """It works in the card's primary context, which CUDA's runtime and its libraries share."""

    def __init__(self, index: int) -> None:
        handle = loading.ask("cuDeviceGet", ctypes.c_int, index)
        named = ctypes.create_string_buffer(_NAME_BYTES)
        loading.call("cuDeviceGetName", named, _NAME_BYTES, handle)
        self.name, self.device = named.value.decode(errors="replace"), gpu(index)
        self.architecture = loading.architecture_of(index)
        self.state = card = memory.allocate(state.Card)
        self.address = ctypes.addressof(card)
        card.driver, card.stream_key = ctypes.addressof(loading.table), compiled.new_thread_local()
        card.total_bytes = loading.ask("cuDeviceTotalMem_v2", ctypes.c_size_t, handle)
        card.context = loading.ask("cuDevicePrimaryCtxRetain", ctypes.c_void_p, handle)
        card.loading = memory.python_function("PyThread_allocate_lock", ctypes.c_void_p)()
        for service in _SERVICES:
            setattr(card, service.__name__, library.address(service))
        self.spare_streams: list[Any] = []  # Of threads that have ended.
        self._discarded = collections.deque[Any]()
        memory.immortal(self)

    def open_stream(self) -> Stream:
        """For the calling thread."""
        try:
            stream = self.spare_streams.pop()
        except IndexError:
            stream = memory.allocate(state.Stream)
            stream.card = self.address
            memory.immortal(stream)
        compiled.set_thread_local(self.state.stream_key, ctypes.addressof(stream))
        return Stream(self, stream)

    def discard(self, program: Any) -> None:
        if program.module:
            self._discarded.append(program.module)

    def unload_discarded(self) -> None:
        while self._discarded and not self.state.is_inherited:
            with contextlib.suppress(IndexError, RuntimeError), self.current():
                loading.call("cuModuleUnload", self._discarded.pop())

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        loading.call("cuCtxPushCurrent_v2", self.state.context)
        try:
            yield
        finally:
            loading.ask("cuCtxPopCurrent_v2", ctypes.c_void_p)


class Stream:
    """`current_worker().state` on a GPU. `handle` is its `CUstream`, as an integer."""

    def __init__(self, card: Card, stream: Any) -> None:
        self._card, self._state = card, stream

    @property
    def handle(self) -> int:
        with loading.lock:
            if not self._state.handle:  # As `streams.create` does for a kernel.
                with self._card.current():
                    flags = driver.CU_STREAM_NON_BLOCKING
                    self._state.handle = loading.ask("cuStreamCreate", ctypes.c_void_p, flags)
        return int(self._state.handle)

    def synchronize(self) -> None:
        """Wait for all that has been queued on it."""
        with self._card.current():
            loading.call("cuStreamSynchronize", self.handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __del__(self) -> None:
        self._card.spare_streams.append(self._state)

    @contextlib.contextmanager
    def serving(self, lander: str | None) -> Iterator[None]:
        """For a worker's life. One that launches kernels gets a lander of this name."""
        with contextlib.suppress(RuntimeError):  # Its operators will then say what is wrong.
            loading.call("cuCtxSetCurrent", self._card.state.context)
        address, posts = ctypes.addressof(self._state), dict[int, threading.Thread]()
        self._state.lander = state.AWAKE
        with contextlib.suppress(RuntimeError):  # Without one, the worker awaits each operator.
            serve = functools.partial(_serve_as_lander, address)
            self._state.has_lander = bool(
                lander and staffing.fill_post(posts, 0, lander, serve, None)
            )
        try:
            yield
        finally:
            self._state.has_lander = False
            _dismiss_lander(address)
            for thread in posts.values():
                thread.join()


def _abandon() -> None:
    for card in _cards.values():
        card.state.is_inherited = True


os.register_at_fork(after_in_child=_abandon)
