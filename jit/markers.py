"""The names that a kernel's body may use. Each also works in plain Python."""

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np
import numpy.typing as npt

from weftline.jit.source import Source

P = ParamSpec("P")
R = TypeVar("R")


class Compilable:
    """A Python function that compiled code may call."""

    __name__: str
    __qualname__: str

    def __init__(self, python_function: Callable[..., object]) -> None:
        if not isinstance(python_function, FunctionType):
            raise TypeError(
                f"expected a function defined with `def`, got {type(python_function).__name__}"
            )
        functools.update_wrapper(self, python_function, updated=())  # type: ignore[arg-type]
        self._source = Source(python_function)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """In a class it is a method, as the function was."""
        return self if instance is None else MethodType(self, instance)  # type: ignore[arg-type]

    def __reduce__(self) -> str:
        """Like a function, it is pickled by name and is its own copy."""
        return self.__qualname__


class Function(Compilable, Generic[P, R]):
    """The result of `@jit.function`."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._source.function(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<jit.function {self.__qualname__}>"


def takes_no_options(decorator: Callable[P, R]) -> Callable[P, R]:
    """Answer those who write `@jit.kernel(parallel=True)` or give a signature, as for Numba."""

    @functools.wraps(decorator)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if [*kwargs] != ["python_function"] and (kwargs or not args or isinstance(args[0], str)):
            raise TypeError(
                f"write @jit.{decorator.__name__} with no parentheses, options or signature: types "
                "come from each call, code is cached, and a push may share a prange among threads"
            )
        return decorator(*args, **kwargs)

    return checked


@takes_no_options
def function(python_function: Callable[P, R]) -> Function[P, R]:
    """Mark a helper that kernels may call. Called from Python, it runs as Python."""
    return Function(python_function)


def prange(*bounds: int) -> range:
    """A `range` whose iterations are independent, so that the engine may run them in parallel."""
    return range(*bounds)


def local(shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.float64) -> npt.NDArray[Any]:
    """A zeroed array on the stack. The shape must be known when the kernel is compiled."""
    return np.zeros(shape, dtype)
