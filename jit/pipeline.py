"""The stages from source to LLVM IR, in order. A warm start never imports this."""

import contextlib
import gc
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from weftline.jit import abi, tree
from weftline.jit import types as t
from weftline.jit.analysis.effects import Effects, effects_of
from weftline.jit.analysis.footprint import check_footprint
from weftline.jit.analysis.intent import intended_writes
from weftline.jit.errors import CompileError, Location, Refusal
from weftline.jit.gpus import Grids
from weftline.jit.infer.program import Assumption, Program, c_signature
from weftline.jit.infer.statements import type_function
from weftline.jit.lower.module import Module
from weftline.jit.raising import FaultSite
from weftline.jit.source import Source


class LoweredKernel(NamedTuple):
    text: str
    result: t.Type
    effects: Effects
    sites: list[FaultSite]
    notes: dict[str, Location]
    assumptions: list[Assumption]
    grids: Grids | None  # For a GPU, in which case `text` is the code that launches them.


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Nothing that a compile makes is garbage until it ends, yet so much sets off full collections.

    Those walk the whole program's heap, and would often take longer than the compile itself.
    """
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def lower_kernel(
    symbol: str, source: Source, arguments: Sequence[t.Type], *, for_gpu: bool = False
) -> LoweredKernel:
    program = Program(type_function)
    module = _launching_module(program) if for_gpu else Module(inline_all=True)
    with _Compiling(source):
        kernel = program.specialise(source, arguments)
        _check_result(kernel)
        check_footprint(kernel, {})
        reads, writes, returned = effects_of(kernel)
        if not any(isinstance(node, tree.Return) for node in tree.walk(kernel.body)):
            writes |= intended_writes(source)
        arrays = {at for at, type_ in enumerate(arguments) if isinstance(type_, t.Array)}
        effects = Effects(reads & arrays, writes & arrays, returned)
        module.add_kernel_entry(symbol, kernel)
    assumptions = [*program.assumptions.values()]
    text, grids = module.finish(), module.finish_grids()
    return LoweredKernel(
        text, kernel.result, effects, module.sites, module.notes, assumptions, grids
    )


def _launching_module(program: Program) -> Module:
    from weftline.jit.lower.launching import LaunchingModule  # Most programs never need it.

    return LaunchingModule(program)


def _check_result(kernel: tree.Function) -> None:
    items = kernel.result.items if isinstance(kernel.result, t.Tuple) else (kernel.result,)
    numbers = len(items) <= abi.MAX_RESULTS and all(isinstance(x, t.Scalar) for x in items)
    if not numbers and kernel.result != t.NONE:
        returns = (x.location for x in tree.walk(kernel.body) if isinstance(x, tree.Return))
        raise CompileError(
            f"a kernel returns a number or a tuple of up to {abi.MAX_RESULTS}, not "
            f"{kernel.result}; write other results to an array argument",
            next(returns, kernel.location),
        )


@_collector_paused()
def lower_library(exports: Mapping[str, Source]) -> str:
    program, module = Program(type_function), Module(inline_all=False)
    for symbol, source in exports.items():
        with _Compiling(source):
            module.export(symbol, program.c_function(source, c_signature(source)))
    return module.finish()


class _Compiling:
    """Blames the function as a whole for whatever has no better place."""

    def __init__(self, source: Source) -> None:
        self._location = source.locate(source.definition)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RecursionError):
            error = CompileError("this code is nested too deeply to compile", self._location)
        elif isinstance(error, Refusal):
            error = CompileError(str(error), self._location)
        if isinstance(error, CompileError):  # The compiler's own frames would bury the user's line.
            raise error.with_traceback(None) from None
