"""One LLVM module: its functions, its entry points, and the tables that describe it."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from weftline.jit import abi, tree
from weftline.jit import types as t
from weftline.jit.analysis.parallel import has_loop
from weftline.jit.analysis.traffic import only_streams, streams_uncached
from weftline.jit.errors import Location
from weftline.jit.gpus import Grids
from weftline.jit.lower.body import Body
from weftline.jit.lower.inlining import mark_for_inlining
from weftline.jit.lower.values import (
    I8,
    I32,
    POINTER,
    Builder,
    Value,
    packed_type,
    part_types,
    widening_of,
)
from weftline.jit.raising import FaultSite


class Module:
    body_type = Body
    _may_stream = True

    def __init__(self, *, inline_all: bool) -> None:
        """A kernel wants `inline_all`, since a call left in a loop keeps it from vectorising."""
        self._module = ir.Module()
        self._inline_all = inline_all
        self.only_streams, self._streams_uncached = True, False
        self._functions: dict[tree.Function, Value] = {}
        self.sites: list[FaultSite] = []
        self.notes: dict[str, Location] = {}  # The symbol of each parallel loop's notes.

    def finish(self) -> str:
        """The IR as text."""
        mark_for_inlining(self._module)
        return str(self._module)

    def finish_grids(self) -> Grids | None:
        return None

    def add_kernel_entry(self, symbol: str, kernel: tree.Function) -> None:
        """The entry point that `abi.py` describes."""
        entry = ir.Function(self._module, ir.FunctionType(I32, [POINTER, POINTER]), symbol)
        self.only_streams = self._may_stream and only_streams(kernel)
        self._streams_uncached = streams_uncached(kernel)
        self._add_target_attributes(entry)
        (frame, context), b = entry.args, Builder(entry)
        arguments = b.fetch_words(frame, _parameter_types(kernel))
        if kernel.needs_context:
            status, *results = b.unpack(b.call(self.function(kernel), [context, *arguments]))
        else:
            status, results = I32(0), b.unpack(b.call(self.function(kernel), arguments))
        b.put_words(results, b.field(context, abi.Context, "results"))
        b.ret(status)

    def export(self, symbol: str, function: tree.Function) -> None:
        inner = self.function(function)
        outer = ir.Function(self._module, inner.function_type, symbol)
        outer.return_value.attributes = inner.return_value.attributes
        with self.defining(outer, None) as body:
            body.leave(body.builder.unpack(body.builder.call(inner, outer.args)))

    def function(self, typed: tree.Function) -> Value:
        if typed not in self._functions:
            status, context = ([I32], [POINTER]) if typed.needs_context else ([], [])
            result = packed_type([*status, *part_types(typed.result)])
            signature = ir.FunctionType(result, [*context, *_parameter_types(typed)])
            function = self.new_function(typed.location.function, signature)
            if not typed.needs_context and (widening := widening_of(typed.result)):
                function.return_value.add_attribute(widening)
            self._functions[typed] = function
            self._define(function, typed)
            if self._inline_all and not has_loop(typed.body):
                function.attributes.add("alwaysinline")
        return self._functions[typed]

    def _define(self, function: Value, typed: tree.Function) -> None:
        arguments = iter(function.args)
        with self.defining(function, next(arguments) if typed.needs_context else None) as body:
            for parameter in typed.parameters:
                body.bind(parameter, [next(arguments) for _ in part_types(parameter.type)])
            assignments = Counter(tree.assigned(typed.body))
            body.assigned_once = {local for local, count in assignments.items() if count == 1}
            body.block(typed.body)

    def new_function(self, name: str, signature: Any) -> Value:
        # The prefix keeps a helper called `exp` or `free` apart from the C function.
        spelled = re.sub(r"[^\w.]", "_", name.removeprefix("py."), flags=re.ASCII)
        function = ir.Function(
            self._module, signature, self._module.get_unique_name(f"py.{spelled}")
        )
        function.linkage = "internal"
        function.attributes.add("nounwind")
        self._add_target_attributes(function)
        return function

    def _add_target_attributes(self, function: Value) -> None:
        if not self.only_streams:  # llvmlite's own `add` refuses string attributes.
            bits = 256 if self._streams_uncached else 512
            set.add(function.attributes, f'"prefer-vector-width"="{bits}"')

    @contextlib.contextmanager
    def defining(self, function: Value, context: Value | None) -> Iterator[Body]:
        yield self.body_type(self, function, context)
        for block in function.blocks:  # Such as the one after an `if` whose branches both return.
            if not block.is_terminated:
                ir.IRBuilder(block).unreachable()

    def add_site(self, site: FaultSite) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def add_notes(self, loop: Location) -> Value:
        symbol = f"notes.{len(self.notes)}"
        self.notes[symbol] = loop
        notes = ir.GlobalVariable(self._module, ir.ArrayType(I8, abi.NOTES_BYTES), symbol)
        notes.initializer, notes.align = notes.value_type(None), t.CACHE_LINE
        return notes


def _parameter_types(function: tree.Function) -> list[Any]:
    return part_types(t.Tuple(tuple(parameter.type for parameter in function.parameters)))
