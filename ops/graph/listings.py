"""Writes a program's pushes out as one Python function.

A program often runs right after a kernel has swept the caches. A loop over its instructions then
takes longer than the pushes themselves, which the benchmark's bound broadcast shows.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from weftline.ops.steps import Runner


class Instruction(NamedTuple):
    run: Runner
    operands: tuple[int, ...]  # These are all positions in a list of slots.
    result: int


def as_function(
    instructions: Sequence[Instruction], slots: Sequence[object], arity: int, outputs: Sequence[int]
) -> Callable[..., list[Any]]:
    """Its arguments fill the first slots. Those that no instruction fills either are constants."""
    results = {each.result for each in instructions}
    scope: dict[str, Any] = {"__name__": __name__}  # By this, a failure passes over its frame.
    scope |= {_names([at]): slots[at] for at in range(arity, len(slots)) if at not in results}
    lines, needed = [f"return [{_names(outputs)}]"], set(outputs)
    for run, operands, result in reversed(instructions):
        if spent := ({result, *operands} & results) - needed:
            lines.append(f"del {_names(spent)}")
            needed |= spent
        lines.append(f"{_names([result])} = run{result}({_names(operands)})")
        scope[f"run{result}"] = run
    source = "\n    ".join([f"def push_all({_names(range(arity))}):", *reversed(lines)])
    exec(compile(source, "<ops.program>", "exec"), scope)
    # Left in its own globals, it would be a cycle that keeps the constants' memory.
    return scope.pop("push_all")  # type: ignore[no-any-return]


def _names(slots: Iterable[int]) -> str:
    return ", ".join(f"slot{at}" for at in slots)
