"""`@jit.kernel`: a function that is compiled for each tuple of argument types it meets."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from weftline.jit import arguments, backend, dispatch, gpus, memory
from weftline.jit import types as t
from weftline.jit.cpython import OBJECT_HEADER
from weftline.jit.library import Library
from weftline.jit.markers import Compilable, takes_no_options
from weftline.jit.variant import Variant

_NOT_BOUND = "a BoundKernel is made by kernel.bind(...)"

compile_observers: list[Callable[[str, int], None]] = []
"""Each is told a kernel's name and when its compiling began, in nanoseconds, as that ends."""


class Kernel(Compilable, memory.carrier(dispatch.KernelState)):  # type: ignore[misc]
    """The result of `@jit.kernel`. Calling it runs it now, on this thread alone."""

    __module__ = "weftline.jit"
    # Compiled code relies on these, so they stay out of `__dict__`, which `functools.wraps` copies.
    __slots__ = ("_arity", "_by_key", "_by_types", "_card", "_effort", "_source")

    def __init__(self, python_function: Callable[..., object]) -> None:
        if hasattr(self, "_by_key"):
            raise TypeError("a kernel cannot be initialised twice")
        super().__init__(python_function)
        code = self._source.function.__code__
        # A call with this many arguments, and no keywords, has them in order already.
        self._arity = None if code.co_kwonlyargcount else code.co_argcount
        self._effort: backend.Effort = "full"
        self._card: gpus.Card | None = None  # Otherwise its arrays decide where it runs.
        self._by_types: dict[tuple[gpus.Card | None, tuple[t.Type, ...]], Variant] = {}
        self._by_key: dict[bytes, Variant] = {}
        state = memory.payload(dispatch.KernelState, self)
        state.variants, state.parameters = id(self._by_key), len(self._source.signature.parameters)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) != self._arity or kwargs:
            args = arguments.in_order(self._source, args, kwargs)
        return _native().call_kernel(self, args)

    def bind(self, /, *args: Any, **kwargs: Any) -> BoundKernel:
        """Compile for these arguments and remember them. This is the cheapest thing to push."""
        if len(args) != self._arity or kwargs:
            args = arguments.in_order(self._source, args, kwargs)
        bound: BoundKernel = _native().resolve(self, args, functools.partial(_bind, args))
        return bound

    def inspect(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> backend.Listing:
        """The optimised `.llvm` and `.assembly` for these arguments. Nothing is run.

        `target` is "cpu", or a GPU's architecture such as "sm_80", which needs no GPU.
        """
        if target not in (None, "cpu", *gpus.ARCHITECTURES):
            known = ", ".join(("cpu", *gpus.ARCHITECTURES))
            raise ValueError(f"unknown target {target!r}; choose from {known}")
        return self.bind(*args, **kwargs)._variant.listing(target)

    def __repr__(self) -> str:
        return f"<jit.kernel {self.__qualname__}>"

    def _convert(self, args: tuple[object, ...]) -> tuple[object, ...]:
        if len(args) != len(self._source.signature.parameters):  # A direct call has ordered them.
            hint = "" if args else "; a push takes them as args=(...)"
            args = arguments.in_order(self._source, args, {}, hint)
        return arguments.convert(self._source, args)

    def _check_call(self, args: tuple[object, ...]) -> None:
        arguments.check_outside_engine(self._source.name, args)

    def _specialise(self, args: tuple[object, ...], key: bytes) -> Variant:
        types = arguments.types_of(self._source, args, key)
        card = self._card or arguments.card_of(self._source, key)
        started = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        with backend.lock:
            self._forget_stale()
            variant = self._by_types.get((card, types)) or self._find_fitting(card, types, key)
            if variant is None:
                variant = Variant(self._source, types, self._effort, card)
                self._by_types[card, types] = variant
                for observe in compile_observers:
                    observe(variant.name, started)
            arguments.check_writable(self._source, key, variant.writes)
            self._by_key[key] = variant
            state = memory.payload(dispatch.KernelState, self)
            if len(types) == 1 and not (state.lasting or variant._assumptions):
                state.lasting_key, state.lasting = int.from_bytes(key, sys.byteorder), id(variant)
        return variant

    def _find_fitting(self, card: object, types: tuple[t.Type, ...], key: bytes) -> Variant | None:
        for (place, compiled), variant in dict(self._by_types).items():
            if place is card and arguments.fit(types, key, compiled):
                return variant
        return None

    def _forget_stale(self) -> None:
        tables: tuple[dict[Any, Variant], ...] = (self._by_types, self._by_key)
        for table in tables:
            for key, variant in dict(table).items():
                if not variant.is_current():
                    table.pop(key, None)


class BoundKernel(memory.carrier(dispatch.BoundState)):  # type: ignore[misc]
    """A kernel with its arguments, from `Kernel.bind`. Calling it runs it now."""

    __module__ = "weftline.jit"
    __slots__ = ("__weakref__", "_attachments", "_converted", "_frame", "_given", "_variant")
    _variant: Variant
    _given: tuple[object, ...]
    _converted: tuple[object, ...]

    def __new__(cls, *args: object, **kwargs: object) -> BoundKernel:
        raise TypeError(_NOT_BOUND)

    def __call__(self) -> Any:
        if not hasattr(self, "_frame"):
            raise TypeError(_NOT_BOUND)
        if self._converted is not self._given:
            arguments.check_outside_engine(self._variant.name, self._given)
        return _native().call_bound(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a bound kernel holds addresses, so it cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<jit.kernel {self._variant.name} bound to {self._variant.signature}>"


def _bind(
    given: tuple[object, ...], variant: Variant, converted: tuple[object, ...], frame: bytes
) -> BoundKernel:
    bound: BoundKernel = super(BoundKernel, BoundKernel).__new__(BoundKernel)
    bound._variant, bound._given, bound._converted = variant, given, converted
    bound._frame = np.frombuffer(frame, np.int64)
    state = memory.payload(dispatch.BoundState, bound)
    state.variant, state.frame = id(variant), bound._frame.ctypes.data
    return bound


def bound_parts(bound: BoundKernel) -> tuple[Variant, tuple[object, ...], tuple[object, ...]]:
    """Its variant, its arguments as they were given, and those as the kernel sees them."""
    return bound._variant, bound._given, bound._converted


def entry_of(bound: BoundKernel) -> int:
    """The address of its `abi.Entry`, which is good for as long as it lives."""
    return int(memory.payload(dispatch.VariantState, bound._variant).entry)


def attach(bound: BoundKernel, attachment: object, edition: int) -> None:
    """Set `BoundState.attachment`. Earlier ones are kept, since another thread may be using one."""
    with backend.lock:
        kept: tuple[object, ...] = getattr(bound, "_attachments", ())
        if attachment not in kept[-1:]:
            bound._attachments = kept = (*kept, attachment)
        state = memory.payload(dispatch.BoundState, bound)
        state.attachment, state.edition = id(kept[-1]), edition


@takes_no_options
def kernel(python_function: Callable[..., object]) -> Kernel:
    """Compile a function to machine code, on its first call with each tuple of argument types."""
    return Kernel(python_function)


def fixed_kernel(
    python_function: Callable[..., object], card: gpus.Card | None = None, *, vectorise: bool = True
) -> Kernel:
    """A library's kernel: no call checks for rebound globals, and LLVM unrolls no loop.

    With a `card` its `prange` loops run there, on whatever pointers they capture. Code that spells
    out its vectors needs no `vectorise`, and without it compiles in half the time.
    """
    made = Kernel(python_function)
    made._effort, made._card = "vectorised" if vectorise else "light", card
    return made


@functools.cache
def _known() -> object:
    objects = {
        "none": None,
        "true": True,
        "bool_type": bool,
        "int_type": int,
        "float_type": float,
        "dict_type": dict,
        "array_type": np.ndarray,
        "numpy_scalar_type": np.generic,
        "device_array_type": gpus.DeviceArray,
        "passed_as": arguments.passed_as,
        "convert": Kernel._convert,
        "check_call": Kernel._check_call,
        "specialise": Kernel._specialise,
        "conclude": Variant.conclude,
        "refuse_call": Variant.refuse_call,
    }
    owner = memory.carrier(dispatch.Known)()
    memory.pin(memory.payload(dispatch.Known, owner), objects)
    memory.immortal(owner)
    return owner


def known_address() -> int:
    """The `dispatch.Known` that compiled callers of `dispatch.prepare` pass to it."""
    return id(_known()) + OBJECT_HEADER


class _Builtins(NamedTuple):
    call_kernel: Any
    call_bound: Any
    resolve: Any


@functools.cache
def _native() -> _Builtins:
    with backend.lock:  # Threads that miss the cache together must not each build the library.
        return _build_native()


@functools.cache
def _build_native() -> _Builtins:
    functions = (dispatch.call_kernel, dispatch.call_bound, dispatch.resolve)
    library = Library(functions, decided_by=[Path(__file__).parent])
    return _Builtins(*(library.builtins(f, f.__name__).bound_to(_known()) for f in functions))
