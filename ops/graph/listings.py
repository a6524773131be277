"""Writes a program's pushes out as one Python function.

A program often runs right after a kernel has swept the caches. A loop over its instructions then
takes longer than the pushes themselves, which the benchmark's bound broadcast shows.
"""

import types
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

    def spell(positions: Iterable[int]) -> str:
        return ", ".join(
            f"slot{at}" if at < arity or at in results else f"fixed[{at}]" for at in positions
        )

    # The constants, and in each result's place its runner. As globals they would, without the GIL,
    # last until a garbage collection. As a closure they would be slow to compile in large programs.
    fixed = [*slots]
    lines, needed = [f"return [{spell(outputs)}]"], set(outputs)
    for run, operands, result in reversed(instructions):
        if spent := ({result, *operands} & results) - needed:
            lines.append(f"del {spell(spent)}")
            needed |= spent
        fixed[result] = run
        lines.append(f"slot{result} = fixed[{result}]({spell(operands)})")
    source = "\n    ".join([f"def push_all(fixed, {spell(range(arity))}):", *reversed(lines)])
    scope: dict[str, Any] = {"__name__": __name__}  # By this, a failure passes over its frame.
    exec(compile(source, "<ops.program>", "exec"), scope)
    return types.MethodType(scope["push_all"], fixed)
