"""Devices: the places where operators run. Each has worker pools of its own."""

import os
import weakref
from collections.abc import Callable
from typing import Any, Self, final

from weftline.engine import cuda
from weftline.engine.options import check_integer, check_workers

BUILT_IN_KINDS = ("cpu", "gpu")
_GPU_COPY_WORKERS = 2  # One for each direction.


@final
class Device:
    """A device of your own, such as an accelerator or a pool for blocking I/O.

    It has `workers` threads for its compute lane and `copy_workers` for its copy lane. Each calls
    `initializer()` as it starts, and `current_worker().state` is what that returned. Every `Device`
    is a different one, whatever its name; `cpu` and `gpu` give the same object for an index.
    """

    __module__ = "weftline.engine"
    __slots__ = (
        "__weakref__",
        "_copy_workers",
        "_identity",
        "_index",
        "_initializer",
        "_kind",
        "_workers",
    )
    _kind: str
    _index: int
    _workers: int | None  # None for the engine's setting.
    _copy_workers: int
    _initializer: Callable[[], object] | None
    _identity: bytes

    def __new__(
        cls,
        kind: str,
        index: int = 0,
        *,
        workers: int = 1,
        copy_workers: int = 1,
        initializer: Callable[[], object] | None = None,
    ) -> Self:
        if not isinstance(kind, str):
            raise TypeError(f"a device's kind is a string, got {type(kind).__name__}")
        if not kind:
            raise ValueError("a device's kind cannot be empty")
        if kind in BUILT_IN_KINDS:
            raise ValueError(f"{kind!r} is the engine's own kind of device; use engine.{kind}()")
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be callable, got {type(initializer).__name__}")
        sizes = check_workers("workers", workers), check_workers("copy_workers", copy_workers)
        device = _restore(os.urandom(16), str.__str__(kind), _check_index(index), *sizes)
        device._initializer = initializer
        return device

    @property
    def kind(self) -> str:
        """The name of its family, such as "cpu"."""
        return self._kind

    @property
    def index(self) -> int:
        """Its number among devices of that kind."""
        return self._index

    def __repr__(self) -> str:
        return f"{self._kind}({self._index})"

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process it comes back without its initializer."""
        if self._workers is None:
            return _built_in, (self._kind, self._index)
        return _restore, (
            self._identity,
            self._kind,
            self._index,
            self._workers,
            self._copy_workers,
        )


_by_identity: weakref.WeakValueDictionary[bytes, Device] = weakref.WeakValueDictionary()
_built_ins: dict[tuple[str, int], Device] = {}


def _make(kind: str, index: int, workers: int | None, copy_workers: int) -> Device:
    device = object.__new__(Device)
    device._kind, device._index, device._initializer = kind, index, None
    device._workers, device._copy_workers = workers, copy_workers
    if kind == "gpu":
        device._copy_workers = _GPU_COPY_WORKERS
        device._initializer = lambda: cuda.card(index).open_stream()
    return device


def _restore(identity: bytes, kind: str, index: int, workers: int, copy_workers: int) -> Device:
    device = _make(kind, index, workers, copy_workers)
    device._identity = identity
    return _by_identity.setdefault(identity, device)


def _check_index(index: int) -> int:
    if (index := check_integer("a device's index", index)) < 0:
        raise ValueError(f"a device's index is 0 or more, got {index}")
    return index


def check_device(device: object) -> Device:
    """None stands for `cpu(0)`."""
    if device is None:
        return cpu(0)
    if type(device) is not Device:
        raise TypeError(f"device must be a device such as engine.cpu(0), got {device!r}")
    return device


def _built_in(kind: str, index: int) -> Device:
    key = kind, _check_index(index)
    return _built_ins.get(key) or _built_ins.setdefault(key, _make(*key, None, 1))


def cpu(index: int = 0) -> Device:
    """A CPU device. Any index will do: each has its own pools, on the same processor."""
    return _built_in("cpu", index)


def gpu(index: int = 0) -> Device:
    """An NVIDIA card, as the driver numbers them. If it is absent, a push to it raises."""
    return _built_in("gpu", index)


def devices() -> list[Device]:
    """One device for each piece of hardware that can run operators. This starts CUDA, if any."""
    return [cpu(0), *map(gpu, cuda.usable())]
