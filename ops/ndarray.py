"""`NDArray`: an array whose values may still be on their way."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, final

import numpy as np

from weftline import engine
from weftline.engine import Device
from weftline.jit import memory
from weftline.jit.gpus import DeviceArray
from weftline.ops import compiled, contexts, dlpack, exchange, indexing
from weftline.ops.autograd import keys, tape, walk
from weftline.ops.core.tasks import NOT_REPLAYED
from weftline.ops.exchange import NumPyArray
from weftline.ops.layouts import DType, Layout, Shape
from weftline.ops.operators import copying, creation, shapes
from weftline.ops.typed_syntax import TypedSyntax

if TYPE_CHECKING:  # With a base of unknown type, `2.0 * x` would pass for a float.
    _Base = TypedSyntax
else:
    _Base = compiled.ArrayCarrier


@final
class NDArray(_Base):
    """An n-dimensional array. Operators on it return at once, and reading its values waits.

    Make one with `ops.array`, `ops.from_numpy` or a function such as `ops.zeros`.
    """

    __module__ = "weftline.ops"
    __slots__ = ("__weakref__", "_history")
    __array_ufunc__ = None  # So that `numpy_array + x` is ours to compute, and does not wait.
    __hash__ = None  # type: ignore[assignment]

    if TYPE_CHECKING:
        _layout: Layout
        _holder: object
        _offset: int
        _history: tape.Link  # Unset in most.

        def __getattr__(self, name: str) -> Any: ...  # `methods.py` adds the operators.

    def __new__(cls, *args: object, **kwargs: object) -> NDArray:
        raise TypeError("make an NDArray with ops.array(...), or a function such as ops.zeros")

    def __init_subclass__(cls) -> None:
        raise TypeError("NDArray cannot be subclassed; wrap it, and give it `__engine_var__`")

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of its elements."""
        return self._layout.dtype

    @property
    def device(self) -> Device:
        """Where its operators run."""
        return self._layout.device or engine.cpu(0)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._layout.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._layout.size

    @property
    def nbytes(self) -> int:
        """The number of elements times the size of one."""
        return self._layout.nbytes

    @property
    def T(self) -> NDArray:
        """A view with the axes reversed."""
        return shapes.transpose(self)

    @property
    def grad(self) -> NDArray | None:
        """The array that `backward` leaves its gradient in, if it has had `attach_grad`."""
        tape.link_of(self)  # A trace must know that it depends on the answer.
        leaf = tape.leaf_of(self)
        return None if leaf is None else leaf.grad

    def attach_grad(self, grad_req: str = "write") -> None:
        """Give it a `grad` of zeros, which `backward` is to "write", "add" to, or leave "null".

        Whatever history it had is forgotten.
        """
        tape.attach(self, contexts.unrecorded(creation.zeros_like, self), grad_req)

    def backward(self, out_grad: Any = None, retain_graph: bool = True) -> None:
        """Push the gradients of this recorded result. `out_grad` is its own, by default ones.

        A history is always retained, for as long as its result.
        """
        walk.backward([self], [out_grad])

    def detach(self) -> NDArray:
        """A view that is a constant, so that no gradient flows back through it."""
        view: NDArray = tape.saved(self)
        view._history = tape.DETACHED
        return view

    def wait_to_read(self) -> None:
        """Wait until its values are there, or raise the failure that kept them away."""
        _refuse_in_trace()
        engine.wait(self._holder)
        if compiled.awaits_replay(self):
            raise engine.EngineError(NOT_REPLAYED)

    def asnumpy(self) -> NumPyArray:
        """Wait, and copy its values into a new NumPy array."""
        return self._values().copy("K")

    def item(self) -> Any:
        """Wait, and give its one element as a Python number."""
        if self.size != 1:
            raise ValueError(f"only an array of one element is a number, not shape {self.shape}")
        return self._values().item()

    def tolist(self) -> Any:
        """Wait, and give its values as nested lists."""
        return self._values().tolist()

    def copyto(self, other: NDArray | Device) -> NDArray:
        """Copy into another array, broadcasting and casting, or to a new one on a device."""
        if isinstance(other, Device):
            return self._copied(self.dtype, other)
        if not isinstance(other, NDArray):
            raise TypeError(f"copyto takes an NDArray or a device, got {type(other).__name__}")
        if contexts.recording.get():
            keys.put(other, ..., self)
            return other
        return copying.assign(self, other)

    def to(self, device: Device) -> NDArray:
        """The array itself if it is on this device, and otherwise a copy that is."""
        return self if device is self._layout.device else self._copied(self.dtype, device)

    def reshape(self, *shape: Any) -> NDArray:
        """As `ops.reshape`, with the shape as one argument or several."""
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> NDArray:
        """As `ops.transpose`, with the axes as one argument or several."""
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, key: Any) -> NDArray:
        return (keys if contexts.recording.get() else indexing).get(self, key)  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Any) -> None:
        (keys if contexts.recording.get() else indexing).put(self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(operator.eq(self, value).any())

    def __divmod__(self, other: Any) -> tuple[NDArray, NDArray]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[NDArray, NDArray]:
        return other // self, other % self

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} has no truth; use .any() or .all()")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d array of integers is an index, not {self._layout}")
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self._values(), spec)

    def __str__(self) -> str:
        return str(self._values())

    def __repr__(self) -> str:
        """It does not wait, since debuggers and tracebacks call it."""
        return f"<NDArray {self._layout} on {self.device}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumPyArray:
        if copy is False:
            raise ValueError("NumPy can share an NDArray's memory only through np.from_dlpack")
        if self._has_gradient_to_lose():
            raise TypeError(
                "NumPy would lose this array's gradient; use the function of `ops`, "
                "or pass .asnumpy() or .detach() if a constant is meant"
            )
        return np.array(self._values(), dtype)

    def __dlpack__(
        self,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Wait for the operators that use it, and give a capsule that shares its memory."""
        return dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (dlpack.CUDA, self.device.index) if self._layout.is_on_gpu else dlpack.HOST

    @property
    def __engine_var__(self) -> engine.Var | tuple[engine.Var, ...]:
        _refuse_in_trace()
        holder = self._holder
        return holder if isinstance(holder, engine.Var) else engine.vars_of(holder)

    def __engine_array__(self) -> NumPyArray | DeviceArray:
        engine.vars_of(self)  # Which refuses an array of a trace.
        if self._has_gradient_to_lose():
            raise TypeError(
                "a kernel or callable would lose this array's gradient; write a custom operator, "
                "or pass .detach() if a constant is meant"
            )
        if self._lacks_replay():
            raise engine.EngineError(NOT_REPLAYED)
        return (exchange.device_view if self._layout.is_on_gpu else exchange.numpy_view)(self)

    def __copy__(self) -> NDArray:
        return copying.copy(self)

    def __deepcopy__(self, memo: object) -> NDArray:
        return copying.copy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return exchange.array, (self.asnumpy(), None, self.device)

    def __delitem__(self, key: object) -> NoReturn:
        raise ValueError("an array's elements cannot be deleted")

    def _values(self) -> NumPyArray:
        self.wait_to_read()
        if self._layout.is_on_gpu:
            copied = contexts.unrecorded(self._copied, self.dtype, engine.cpu(0))
            return copied._values()
        return exchange.numpy_view(self)

    def _has_gradient_to_lose(self) -> bool:
        is_recording = contexts.recording.get() is not None
        return is_recording and self.dtype.kind == "f" and tape.link_of(self) is not None

    def _lacks_replay(self) -> bool:
        """Whether it was made in a capture, and nothing that is pending will give it a value."""
        if not compiled.awaits_replay(self) or engine.hooks.capturing() is not None:
            return False
        is_idle = all(var.ready for var in engine.vars_of(self))
        return is_idle and bool(compiled.awaits_replay(self))  # A replay may just have ended.

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(f"only an array of one element is a number, not shape {self.shape}")
        return self.item()

    def _copied(self, dtype: Any, device: Device) -> NDArray:
        return copying.transfer(self, dtype, device)


def _refuse_in_trace() -> None:
    if contexts.tracing.get() is not None:
        raise engine.EngineError(
            "an array's values cannot be read while a graph is being traced, since they differ "
            "from run to run. That rules out asnumpy, item, print, `if`, a mask as an index and "
            "engine.push; use ops.where or a custom operator, or move this out of the function"
        )


memory.pin(compiled.runtime, {"array_type": NDArray})
