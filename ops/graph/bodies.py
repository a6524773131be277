"""Writes the scalar body of a fused loop, which calls the bodies of its nodes in turn.

Each value is cast just as it would be on its way through memory, so the bits are the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from weftline import jit
from weftline.ops import loops
from weftline.ops.layouts import DType
from weftline.ops.loops import Guarded
from weftline.ops.mapping import Mapping

Source: TypeAlias = tuple[Literal["input", "line"], int]
Body: TypeAlias = Callable[..., Any]


class Line(NamedTuple):
    body: Body
    sources: tuple[Source, ...]
    taken: tuple[DType, ...]
    given: DType
    stored: DType

    @staticmethod
    def of(work: Mapping, is_root: bool, sources: Iterable[Source]) -> Line:
        """The loop itself stores the root's result."""
        _, body, taken, given, _ = work.formula
        stored = given if is_root else work.result.dtype
        return Line(body, tuple(sources), tuple(taken), given, stored)


@functools.cache
def composed(lines: tuple[Line, ...], inputs: int) -> Body:
    """Numbers are inputs too, so graphs that differ only in those share their machine code."""
    if not any(isinstance(line.body, Guarded) for line in lines):
        return _write(lines, inputs, "general")
    return Guarded(*(_write(lines, inputs, form) for form in ("general", "applies", "quick")))


def _write(lines: Sequence[Line], inputs: int, form: str) -> Body:
    names: dict[str, object] = {}
    statements, tests = [], []
    for at, (body, sources, taken, given, stored) in enumerate(lines):
        names |= {dtype.name: dtype.type for dtype in (*taken, given, stored)}
        pairs = zip(taken, sources, strict=True)
        values = ", ".join(f"{dtype.name}({kind}{number})" for dtype, (kind, number) in pairs)
        if isinstance(body, Guarded):
            names[f"applies{at}"] = body.applies
            tests.append(f"applies{at}({values})")
            body = body.general if form == "general" else body.quick
        names[f"body{at}"] = body
        statements.append(f"line{at} = {stored.name}({given.name}(body{at}({values})))")
    answer = " & ".join(tests) if form == "applies" else f"line{len(lines) - 1}"
    header = f"def fused({', '.join(f'input{at}' for at in range(inputs))}):"
    source = "\n    ".join([header, *statements, f"return {answer}\n"])
    return jit.function(loops.defined_by(source, "fused", names))
