"""A framework with a tensor class and a device of its own, on `engine` without `ops`.

    python -m weftline.tools.examples.tensors

`Driver` plays an accelerator's C library: it knows buffers by handle, does as it is told at once,
and orders nothing. `Tensor` makes it asynchronous and safe, with one variable for each buffer.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from weftline import engine


class Driver:
    """A context, of which each thread needs its own. All of them see the same memory."""

    memory: ClassVar[dict[int, np.ndarray]] = {}

    def upload(self, values: np.ndarray, target: int) -> None:
        self.memory[target] = values

    def download(self, source: int) -> np.ndarray:
        return self.memory[source].copy()

    def launch(self, routine: Callable[..., Any], sources: list[int], target: int) -> None:
        self.memory[target] = routine(*(self.memory[each] for each in sources))

    @classmethod
    def free(cls, handle: int) -> None:
        cls.memory.pop(handle, None)  # A result that failed has none.


ACCELERATOR = engine.Device("accelerator", workers=2, initializer=Driver)


def drive(method: Callable[..., Any], *args: object) -> Any:
    """Call a method of the context that this worker's initializer made."""
    worker = engine.current_worker()
    assert worker is not None
    return method(worker.state, *args)


class Tensor:
    _handles = itertools.count()

    def __init__(self) -> None:
        self.handle = next(self._handles)
        # This attribute lets a tensor stand in `reads` and `writes`.
        self.__engine_var__ = var = engine.Var(f"tensor {self.handle}", empty=True)
        # The buffer outlives the tensor until the operators that use it have ended.
        weakref.finalize(self, engine.delete, var, functools.partial(Driver.free, self.handle))

    @classmethod
    def of(cls, values: ArrayLike) -> Tensor:
        tensor = cls()
        upload = functools.partial(drive, Driver.upload, np.array(values, float), tensor.handle)
        engine.push(upload, writes=[tensor], device=ACCELERATOR, lane="copy", name="upload")
        return tensor

    def numpy(self) -> Any:
        """The only method that waits."""
        download = functools.partial(drive, Driver.download, self.handle)
        return engine.submit(download, [self], device=ACCELERATOR, lane="copy").result()

    def __add__(self, other: Tensor) -> Tensor:
        return apply(np.add, self, other)

    def __iadd__(self, other: Tensor) -> Tensor:
        return apply(np.add, self, other, out=self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return apply(np.matmul, self, other)

    def inverse(self) -> Tensor:
        return apply(np.linalg.inv, self)


def apply(routine: Callable[..., Any], *inputs: Tensor, out: Tensor | None = None) -> Tensor:
    out = Tensor() if out is None else out
    sources = [each.handle for each in inputs]
    launch = functools.partial(drive, Driver.launch, routine, sources, out.handle)
    engine.push(launch, reads=inputs, writes=[out], device=ACCELERATOR, name=routine.__name__)
    return out


def main() -> None:
    a = Tensor.of([[1, 1], [0, 1]])
    square, inverse = a @ a, a.inverse()  # Both only read `a`, so they may run together.
    a += a  # This runs after them.
    print("square + inverse:", (square + inverse).numpy().tolist())
    print("a, doubled:", a.numpy().tolist())

    lost = Tensor.of([[1, 2], [2, 4]]).inverse() @ a  # The product is skipped.
    try:
        lost.numpy()
    except np.linalg.LinAlgError as error:
        print("a failure arrives at the read:", error)

    del a, square, inverse, lost
    engine.waitall()
    print("buffers left on the device:", len(Driver.memory))


if __name__ == "__main__":
    main()
