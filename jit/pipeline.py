"""The stages from source to LLVM IR, in order. A warm start never imports this."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from weftline.jit import abi, tree
from weftline.jit import types as t
from weftline.jit.analysis.effects import Effects, effects_of
from weftline.jit.errors import CompileError, Location, Refusal
from weftline.jit.infer.program import Assumption, Program
from weftline.jit.infer.statements import type_function
from weftline.jit.layout import signature_of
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


def lower_kernel(symbol: str, source: Source, arguments: Sequence[t.Type]) -> LoweredKernel:
    program, module = Program(type_function), Module(inline_all=True)
    try:
        kernel = program.specialise(source, arguments)
        _check_result(kernel)
        effects = effects_of(kernel)
        module.add_kernel_entry(symbol, kernel)
    except RecursionError:
        where = source.locate(source.definition)
        raise CompileError("this code is nested too deeply to compile", where) from None
    assumptions = [*program.assumptions.values()]
    return LoweredKernel(
        str(module), kernel.result, effects, module.sites, module.notes, assumptions
    )


def _check_result(kernel: tree.Function) -> None:
    items = kernel.result.items if isinstance(kernel.result, t.Tuple) else (kernel.result,)
    numbers = len(items) <= abi.MAX_RESULTS and all(isinstance(x, t.Scalar) for x in items)
    if not numbers and kernel.result != t.NONE:
        statement = next(x for x in tree.walk(kernel.body) if isinstance(x, tree.Return))
        raise CompileError(
            f"a kernel returns a number or a tuple of up to {abi.MAX_RESULTS}, not "
            f"{kernel.result}; write other results to an array argument",
            statement.location,
        )


def lower_library(exports: Mapping[str, Source]) -> str:
    program, module = Program(type_function), Module(inline_all=False)
    for symbol, source in exports.items():
        try:
            module.export(symbol, program.c_function(source, signature_of(source.function)))
        except Refusal as refusal:
            raise CompileError(str(refusal), source.locate(source.definition)) from None
    return str(module)
