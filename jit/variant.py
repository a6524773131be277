"""A kernel compiled for one tuple of argument types."""

from __future__ import annotations

import ctypes
import functools
import operator
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from weftline.jit import abi, backend, cache, gpus, memory
from weftline.jit import types as t
from weftline.jit.dispatch import VariantState
from weftline.jit.errors import Location
from weftline.jit.layout import layout_of
from weftline.jit.raising import exception_for
from weftline.jit.source import Source

_ENTRY = "entry"
_FAULT, _RESULTS = (layout_of(abi.Context).fields[name].offset for name in ("fault", "results"))
_DEPTH = _FAULT + layout_of(abi.Fault).fields["depth"].offset
_loaded: weakref.WeakSet[Variant] = weakref.WeakSet()


class ParallelLoop(NamedTuple):
    variant: Variant
    location: Location
    notes: int  # The address of `abi.Loop.notes`, valid while the variant lives.


class Variant(memory.carrier(VariantState)):  # type: ignore[misc]
    """Its code stays loaded while anything, such as a queued operator, refers to it."""

    def __init__(
        self,
        source: Source,
        arguments: Sequence[t.Type],
        effort: backend.Effort,
        card: gpus.Card | None,
    ) -> None:
        """The caller holds the compile lock. Any effort but "full" is a `fixed_kernel`'s."""
        from weftline.jit.pipeline import lower_kernel

        lowered = lower_kernel(_ENTRY, source, arguments, for_gpu=card is not None)
        if effort != "full":
            lowered = lowered._replace(assumptions=[])
        self._effort: backend.Effort = "vectorised" if card else effort
        image = cache.fetch(
            f"{self._effort} {lowered.text}",
            lambda: backend.compile_object(lowered.text, effort=self._effort),
        )
        self.name = source.name
        self.signature = str(t.Tuple(tuple(arguments)))
        self.reads, self.writes, _ = lowered.effects
        self._lowered, self._source, self._arguments, self._card = lowered, source, arguments, card
        self._read_result = _result_reader(lowered.result)
        self._code = backend.Code(image, [_ENTRY, *([gpus.PROGRAM] if card else lowered.notes)])
        self._assumptions = tuple(part for triple in lowered.assumptions for part in triple)

        state = memory.payload(VariantState, self)
        state.entry = self._code.address(_ENTRY)
        state.reads, state.writes = (sum(1 << at for at in x) for x in (self.reads, self.writes))
        state.is_parallel, state.returns = bool(lowered.notes), lowered.result != t.NONE
        state.assumptions = id(self._assumptions)
        if card is not None and lowered.grids is not None:
            state.entry, state.device = self._prepare_program(card, lowered.grids), id(card.device)
        _loaded.add(self)

    def _prepare_program(self, card: gpus.Card, grids: gpus.Grids) -> int:
        card.unload_discarded()
        ptx = gpus.ptx_for(grids.text, card.architecture) if grids.count else b""
        self._program = program = memory.allocate(gpus.Program)
        program.held = ctypes.create_string_buffer(ptx), (ctypes.c_void_p * grids.count)()
        program.ptx, program.functions = map(ctypes.addressof, program.held)
        program.entry, program.gpu = self._code.address(_ENTRY), card.address
        address = ctypes.addressof(program)
        ctypes.c_void_p.from_address(self._code.address(gpus.PROGRAM)).value = address
        self._code.when_gone(functools.partial(card.discard, program))
        return address

    def is_current(self) -> bool:
        """Whether every global, closure value and helper is still the one that was compiled in."""
        missing = object()
        return all(
            value is (held.get(name, missing) if isinstance(held, dict) else _get(held, name))
            for held, name, value in self._lowered.assumptions
        )

    def listing(self, target: str | None) -> backend.Listing:
        """With no target, of the code that does its work."""
        from weftline.jit.pipeline import lower_kernel

        target = target or (self._card.architecture if self._card else "cpu")
        with backend.lock:
            lowered = self._lowered
            if (target == "cpu") != (self._card is None):
                lowered = lower_kernel(
                    _ENTRY, self._source, self._arguments, for_gpu=not self._card
                )
        if lowered.grids is None:
            return backend.listing(lowered.text, self._effort)
        return backend.ptx_listing(lowered.grids.text, target)

    def refuse_call(self) -> NoReturn:
        assert self._card is not None
        raise ValueError(
            f"the arrays of kernel {self.name}() are on {self._card.device}, so it cannot be "
            f"called here; push it with device={self._card.device}"
        )

    def exception(self, fault: Any) -> BaseException:
        """The exception for a view of the `abi.Fault` that this code left."""
        return exception_for(self._lowered.sites, fault)

    def conclude(self, record: bytes) -> Any:
        """Return or raise what a run left in its `abi.Context`."""
        if any(record[_DEPTH : _DEPTH + t.WORD]):
            context = memory.allocate(abi.Context)
            ctypes.memmove(ctypes.byref(context), record, len(record))
            raise self.exception(context.fault)
        return self._read_result(record)


def _get(holder: object, name: str) -> object:
    try:
        return getattr(holder, name)
    except (AttributeError, ValueError):  # An emptied cell raises the latter.
        return holder


def _result_reader(result: t.Type) -> Callable[[bytes], Any]:
    """From a context's bytes to what the kernel returned. Each number has a word to itself."""
    if result == t.NONE:
        return lambda record: None
    scalars = [*map(t.element_of, result.items if isinstance(result, t.Tuple) else [result])]
    unpack = struct.Struct(
        "".join(f"{x.dtype.char}{t.WORD - x.size}x" for x in scalars)
    ).unpack_from
    types = [x.python_type if x.weak else x.dtype.type for x in scalars]
    if isinstance(result, t.Tuple):
        return lambda record: tuple(map(operator.call, types, unpack(record, _RESULTS)))
    return lambda record: types[0](*unpack(record, _RESULTS))


def parallel_loops() -> list[ParallelLoop]:
    """Every `prange` of every kernel that is loaded."""
    with backend.lock:
        return [
            ParallelLoop(variant, location, variant._code.address(symbol))
            for variant in _loaded
            for symbol, location in variant._lowered.notes.items()
        ]
