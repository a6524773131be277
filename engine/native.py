"""`Native`: a C function as an operator."""

import ctypes
import operator
import os
from collections.abc import Callable
from typing import Any, Self, final

from weftline.engine.core.state import NativeState
from weftline.jit import memory

_FUNCTION_POINTER: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
_DELETER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Deletion:
    """Python drops a Ctrl-C that comes in a finalizer, so only a Native with a deleter has one."""

    def __init__(self, deleter: Callable[[int], object], payload: int, owners: object) -> None:
        self._deleter, self._payload, self._owners = deleter, payload, owners
        self._process = os.getpid()

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:  # `os` may be gone by then.
        if getattr(self, "_process", None) == getpid():  # A Ctrl-C can leave it half made.
            self._deleter(self._payload)


@final
class Native(memory.carrier(NativeState)):  # type: ignore[misc]
    """A C function `int fn(void *payload)`, run without the GIL. A non-zero result is a failure.

    Addresses are integers, ctypes pointers or Numba `cfunc`s. `deleter(payload)`, a C function or
    a Python one, runs once, when this object is unreferenced and its last operator has ended. The
    child of a fork does not run it.
    """

    __module__ = "weftline.engine"
    __slots__ = ("__weakref__", "_deletion", "_given")
    _deletion: _Deletion | None
    _given: tuple[object, ...]

    def __new__(cls, address: Any, payload: Any = 0, *, deleter: Any = None) -> Self:
        function, data = _function_address("address", address), _address("payload", payload)
        given = (address, payload, deleter)  # A ctypes object may own what it points to.
        if deleter is not None and (_is_c_function(deleter) or not callable(deleter)):
            deleter = _DELETER(_function_address("deleter", deleter))
        native: Self = super().__new__(cls)
        state = memory.payload(NativeState, native)
        state.function, state.payload = function, data
        native._given = given
        native._deletion = None if deleter is None else _Deletion(deleter, data, given)
        return native

    def __repr__(self) -> str:
        return f"<Native {self.__name__}>"

    @property
    def __name__(self) -> str:
        address = memory.payload(NativeState, self).function
        return getattr(self._given[0], "__name__", f"native_{address:#x}")


def _address(name: str, value: Any) -> int:
    if hasattr(value, "__index__") and not isinstance(value, bool):
        if not 0 <= operator.index(value) < 2**64:
            raise ValueError(f"{name} is not an address: {value}")
        return operator.index(value)
    pointers = (_FUNCTION_POINTER, ctypes.c_void_p, ctypes._Pointer, ctypes.Array)
    if not isinstance(value, pointers):
        raise TypeError(
            f"{name} must be an integer or a ctypes pointer, got {type(value).__name__}"
        )
    return ctypes.cast(value, ctypes.c_void_p).value or 0


def _is_c_function(value: object) -> bool:
    return isinstance(getattr(value, "ctypes", value), _FUNCTION_POINTER)


def _function_address(name: str, value: Any) -> int:
    if _is_c_function(value):
        value = getattr(value, "ctypes", value)  # That is how a Numba `cfunc` shows its pointer.
    if (address := _address(name, value)) == 0:
        raise ValueError(f"{name} is a null pointer")
    return address
