"""What LLVM is told about a loop. Each hint is for the one `loops.counting` in its `with` block."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

from weftline.jit.lower.values import I32, Builder

_ACCESSES = (ir.LoadInstr, ir.StoreInstr, ir.CallInstr)
_STREAMED_VECTORS = 4  # Chosen with the benchmark's stencil, to which LLVM would give one.


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata that has an identity, which llvmlite cannot spell."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, module: Any) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, buf: list[str]) -> None:
        buf.append("distinct ")
        super().descr(buf)


@contextlib.contextmanager
def independent(b: Builder, vectors: int) -> Iterator[None]:
    """No iteration depends on another through memory.

    Otherwise LLVM compares addresses before the loop, and leaves `x[i] = y[i] + 1` unvectorised if
    `x` turns out to be `y`.
    """
    accesses = _Distinct(b.module)
    interleaving = [_interleaving(vectors)] if vectors else []
    with _hinted(b, ["llvm.loop.parallel_accesses", accesses], *interleaving) as instructions:
        yield
    for instruction in instructions:
        if isinstance(instruction, _ACCESSES):
            instruction.set_metadata("llvm.access.group", accesses)


def streaming(b: Builder) -> contextlib.AbstractContextManager[object]:
    """Its time goes into moving data, so several vectors should be under way at once."""
    return _hinted(b, _interleaving(_STREAMED_VECTORS))


def _interleaving(vectors: int) -> Sequence[object]:
    return ["llvm.loop.interleave.count", I32(vectors)]


@contextlib.contextmanager
def _hinted(b: Builder, *hints: Sequence[object]) -> Iterator[list[Any]]:
    """Gives a list, which holds the loop's instructions once the block has ended."""
    first = len(b.function.blocks)
    instructions: list[Any] = []
    yield instructions
    header, *rest = b.function.blocks[first:]
    instructions += [instruction for block in rest for instruction in block.instructions]
    loop = _Distinct(b.module)
    loop.operands = (loop, *map(b.module.add_metadata, hints))
    for instruction in instructions:
        if isinstance(instruction, ir.Terminator) and header in instruction.operands:
            instruction.set_metadata("llvm.loop", loop)
