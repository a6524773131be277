"""Which functions to inline: those that barely grow the code by it."""

from collections import Counter
from typing import Any

from llvmlite import ir

_SMALL = 80  # Instructions. Chosen with the benchmark's rows for empty kernels and for start-up.


def mark_for_inlining(module: Any) -> None:
    callees = {function: _callees(function) for function in module.functions if function.blocks}
    call_sites = Counter(callee for found in callees.values() for callee in found)
    sizes: dict[Any, int] = {}

    def inlined_size(function: Any) -> int:
        """What a call to it adds to the caller."""
        if function not in sizes:
            own = sum(len(block.instructions) for block in function.blocks)
            size = own + sum(inlined_size(x) for x in callees[function] if x in callees)
            may_inline = function.linkage == "internal" and "noinline" not in function.attributes
            inlines = may_inline and (size <= _SMALL or call_sites[function] == 1)
            if inlines:
                function.attributes.add("alwaysinline")
            sizes[function] = size if inlines else 0
        return sizes[function]

    for function in callees:
        inlined_size(function)


def _callees(function: Any) -> list[Any]:
    calls = (
        x for block in function.blocks for x in block.instructions if isinstance(x, ir.CallInstr)
    )
    return [call.callee for call in calls if isinstance(call.callee, ir.Function)]
