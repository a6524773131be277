"""Devices: the places where operators run. Each has worker pools of its own."""

import operator
from typing import Any


class Device:
    """Made by `cpu` or `gpu`. Equal devices are the same object."""

    __module__ = "weftline.engine"
    __slots__ = ("_index", "_kind")

    def __init__(self, kind: str, index: int) -> None:
        self._kind = kind
        self._index = index

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def index(self) -> int:
        return self._index

    def __repr__(self) -> str:
        return f"{self._kind}({self._index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _built_in, (self._kind, self._index)


_devices: dict[tuple[str, int], Device] = {}


def _built_in(kind: str, index: int) -> Device:
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise TypeError(f"a device's index is an integer, got {type(index).__name__}")
    index = operator.index(index)
    if index < 0:
        raise ValueError(f"a device's index is 0 or more, got {index}")
    return _devices.get((kind, index)) or _devices.setdefault((kind, index), Device(kind, index))


def cpu(index: int = 0) -> Device:
    """A CPU device. Any index will do: each has its own pools, on the same processor."""
    return _built_in("cpu", index)


def gpu(index: int = 0) -> Device:
    """A GPU device. There is no GPU back end, so a push to one raises."""
    return _built_in("gpu", index)


def devices() -> list[Device]:
    """One device for each piece of hardware that can run operators."""
    return [cpu(0)]
