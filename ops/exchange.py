"""Arrays to and from NumPy."""

from __future__ import annotations

import sys
import types
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from weftline import ops
from weftline.engine import Device, Var, hooks, vars_of
from weftline.jit.gpus import DeviceArray
from weftline.ops import compiled, contexts, layouts, loans, storage
from weftline.ops.layouts import FLOAT32, DType, Layout, as_device, as_dtype

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

NumPyArray: TypeAlias = np.ndarray[Any, Any]


def is_array(value: object) -> bool:
    return isinstance(value, compiled.ArrayCarrier)


def layout_of(operand: Any) -> Layout:
    """Of an NDArray or a Python number."""
    return layouts.NUMBERS.get(type(operand)) or operand._layout


def array(obj: Any, dtype: Any = None, device: Device | None = None) -> NDArray:
    """A new array with a copy of `obj`: an array of any kind, a number, or nested sequences.

    Python's floats become float32 and its integers int64. An array keeps its dtype.
    """
    if is_array(obj):
        device = obj.device if device is None else device
        copied: NDArray = obj._copied(obj.dtype if dtype is None else dtype, device)
        return copied
    return copy_in(obj, dtype, device, FLOAT32)


def asarray(obj: Any, dtype: Any = None, device: Device | None = None) -> NDArray:
    """`obj` itself if it is an NDArray of this dtype on this device, and otherwise as `array`."""
    fits = (
        is_array(obj) and as_dtype(dtype, obj.dtype) == obj.dtype and device in (None, obj.device)
    )
    return obj if fits else array(obj, dtype, device)


def copy_in(obj: Any, dtype: Any, device: Device | None, default_float: DType) -> NDArray:
    if (contexts.recording.get() or contexts.tracing.get()) and _lists_arrays(obj):
        return array(ops.stack(obj), dtype, device)  # Reading them would make them constants.
    _refuse_masked(obj)
    source = np.asarray(obj, None if dtype is None else as_dtype(dtype))
    is_default = dtype is None and source.dtype == np.float64 and not _holds_float64(obj)
    element = default_float if is_default else as_dtype(source.dtype)
    wanted = layouts.dense(source.shape, element, as_device(device))
    on_host = layouts.dense(source.shape, element, None) if wanted.is_on_gpu else wanted
    result = storage.allocate(on_host, "array", Var())
    with np.errstate(over="ignore"):
        np.copyto(numpy_view(result), source, "unsafe")
    if wanted.is_on_gpu:
        with contexts.plain():
            result = result._copied(element, as_device(device))
    # In a graph this array is a constant, and each run needs a copy that it may change or return.
    return result if contexts.tracing.get() is None else result.copy()


def _lists_arrays(obj: Any) -> bool:
    if not isinstance(obj, list | tuple) or {*map(type, obj)} <= {bool, int, float}:
        return False
    return any(is_array(each) or _lists_arrays(each) for each in obj)


def _holds_float64(obj: Any) -> bool:
    """Whether it has a type of its own, and is not just Python's numbers."""
    if not isinstance(obj, list | tuple):
        return isinstance(obj, np.generic) or not isinstance(obj, int | float)
    return not {*map(type, obj)} <= {bool, int, float} and any(map(_holds_float64, obj))


def from_numpy(a: NumPyArray) -> NDArray:
    """An array that shares the memory of a NumPy array, and its variables."""
    if not isinstance(a, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, got {type(a).__name__}; use ops.array")
    _refuse_masked(a)
    a = np.ndarray.view(a, np.ndarray)  # Of its own, which nobody can resize.
    # NumPy lets a few writable arrays repeat an element, and threads would race for it.
    repeats = any(n > 1 and not stride for n, stride in zip(a.shape, a.strides, strict=True))
    is_writable = a.flags.writeable and not (repeats and a.size)
    layout = layouts.strided(a.shape, a.strides, as_dtype(a.dtype), as_device(None), is_writable)
    shared: NDArray = compiled.allocate(layout, loans.holder_for(a), 0, a.nbytes, a.ctypes.data)
    return shared


def numpy_view(source: NDArray) -> NumPyArray:
    """Of its memory, whatever is pending. The view keeps that alive."""
    if source._layout.is_on_gpu:
        raise BufferError(f"NumPy cannot reach memory on {source.device}; use .asnumpy()")
    return _any_view(source)


def device_view(source: NDArray) -> DeviceArray:
    card = hooks.card_of(source.device)
    return DeviceArray(_any_view(source), card)


def clear(array: NDArray) -> None:
    """Fill one that no operator is using with zeros. This does not count as writing it."""
    if not array._layout.is_on_gpu:
        return numpy_view(array).fill(0)
    with contexts.plain():
        alias = compiled.view(array._layout, 0, array, Var())
        alias[...] = 0
        alias.wait_to_read()


def _any_view(source: NDArray) -> NumPyArray:
    layout = source._layout
    interface = {
        "version": 3,
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": layout.dtype.str,
        "data": (compiled.address(source), not layout.is_writable),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=source))


def variables_of(array: NDArray) -> tuple[Any, ...]:
    """Its Vars, or what stands for one in a trace."""
    return vars_of(array._holder) if isinstance(array._holder, np.ndarray) else (array._holder,)


def _refuse_masked(obj: object) -> None:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(obj, masked.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass its .filled()")
