"""Sharing memory with other libraries through DLPack. NumPy makes and reads the capsules."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from weftline import engine
from weftline.engine import Device
from weftline.ops import compiled, exchange, layouts, loans
from weftline.ops.exchange import NumPyArray

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

HOST = (1, 0)  # DLPack's name for the processor's memory, which every device but a GPU uses.
CUDA = 2


def from_dlpack(a: Any, *, device: Device | None = None, copy: bool | None = None) -> NDArray:
    """An array that shares the memory of any object with `__dlpack__`, and its variables.

    Its operators run on `device`. With `copy=True` it has memory of its own instead.
    """
    source = a if exchange.is_array(a) else exchange.from_numpy(_as_numpy(a))
    device = source.device if device is None else layouts.as_device(device)
    if copy:  # At the call, since the producer may change its memory as soon as this returns.
        return exchange.array(source if source is a else source._values(), device=device)
    like = source._layout
    if device is not like.device and (like.is_on_gpu or device.kind == "gpu"):
        raise BufferError(f"{like.device} and {device} share no memory; pass copy=True")
    layout = layouts.strided(like.shape, like.strides, like.dtype, device, like.is_writable)
    return compiled.view(layout, 0, source)  # type: ignore[no-any-return]


def _as_numpy(a: Any) -> NumPyArray:
    if isinstance(a, np.ndarray):
        return a
    if not hasattr(a, "__dlpack__"):
        raise TypeError(f"from_dlpack takes an object with __dlpack__, got {type(a).__name__}")
    if hasattr(a, "is_neg") and a.is_neg():  # PyTorch would export the values without their sign.
        raise BufferError("this tensor is negated lazily; pass its .resolve_neg()")
    try:
        return np.from_dlpack(a)
    except (BufferError, RuntimeError) as error:  # Which one depends on NumPy's version.
        if "Unsupported dtype" in str(error):
            raise TypeError(
                f"dtype {getattr(a, 'dtype', 'of this tensor')} is not supported; "
                "use bool, an 8- to 64-bit integer, float32 or float64"
            ) from None
        if "Unsupported device" in str(error):
            raise BufferError("from_dlpack takes only arrays in host memory") from None
        raise


def export(
    array: NDArray,
    stream: None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """The body of `NDArray.__dlpack__`."""
    if array._layout.is_on_gpu:
        if dl_device != HOST or copy is False:
            raise BufferError("an array on a GPU can be exported only as a copy on the host")
        copy = True
    if stream is not None:
        raise ValueError(f"an array in host memory takes stream=None, got {stream!r}")
    if dl_device is not None and dl_device != HOST:
        raise BufferError(f"an array can be exported only to the host, {HOST}, not to {dl_device}")
    if copy:
        values = np.array(array._values(), array._layout.native_dtype, order="C")
    else:
        _check_shareable(array._layout)
        engine.wait(array, write=True)  # The consumer may change it.
        values = array._values()
        _note_loan(array, values)
    if max_version is None or np.lib.NumpyVersion(np.__version__) < "2.1.0":
        return values.__dlpack__()
    return values.__dlpack__(max_version=max_version)


def _check_shareable(layout: layouts.Layout) -> None:
    steps = layout.broadcast_strides(layout.shape) if layout.size else ()
    if not layout.dtype.isnative or any(step % layout.dtype.itemsize for step in steps):
        raise BufferError(
            "DLPack cannot describe swapped bytes, or strides that are not whole elements; "
            "pass copy=True"
        )
    if any(step < 0 for step in steps) and _is_for_torch():
        raise BufferError("PyTorch does not support negative strides; pass copy=True")


def _is_for_torch() -> bool:
    """Given a negative stride it aborts the process, and the protocol does not name a consumer."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("weftline.ops."):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "torch.utils.dlpack"


def _note_loan(array: NDArray, values: Any) -> None:
    """The capsule holds `values`, so the loan ends when the consumer lets go."""
    if isinstance(array._holder, engine.Var) and array.size:
        address = compiled.address(array)
        end = address + array._layout.span[1]
        values.base.loan = loans.lend(array._holder, address - array._offset, end)
