"""Which subscripts of a loop can be checked once for a whole run of iterations.

A subscript that moves in a straight line with the counter stays valid, and keeps its sign, for a
number of iterations that can be computed up front. Lowering runs that many with no check and no
wrapping, which is what lets them vectorise, and takes any others one at a time with full checks.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from weftline.jit import tree
from weftline.jit.analysis.affine import Scope
from weftline.jit.tree import Const, Expr

_UNROLLED_TRIPS = 8  # LLVM flattens a constant loop this short, and then folds its checks itself.


class Guard(NamedTuple):
    subscript: tree.Index
    position: Expr  # These two can be evaluated ahead of the body.
    extent: Expr
    stride: int  # How far the position moves in one iteration.


def guards_of(loop: tree.For) -> list[Guard]:
    """Only innermost loops have guards, so no code is emitted more than twice."""
    if not isinstance(loop.step, Const) or abs(loop.step.value) >= 2**32:
        return []
    if _is_short(loop) or any(map(_is_long_loop, tree.walk(loop.body))):
        return []
    return list(_guards(loop.body, Scope.of(loop), loop.step.value))


def _is_short(loop: tree.For) -> bool:
    bounds = [x.value for x in (loop.start, loop.stop, loop.step) if isinstance(x, Const)]
    return len(bounds) == 3 and not range(*bounds)[_UNROLLED_TRIPS:]


def _is_long_loop(node: tree.Node) -> bool:
    if isinstance(node, tree.For):
        return node.parallel or not _is_short(node)
    return isinstance(node, tree.While)


def _guards(block: Sequence[tree.Stmt], start: Scope, step: int) -> Iterator[Guard]:
    for statement, scope in start.statements(block):
        expressions = [part for part in tree.children(statement) if isinstance(part, Expr)]
        for node in tree.walk(expressions):
            if isinstance(node, tree.Index):
                position, extent = scope.affine(node.position), scope.affine(node.extent)
                if position and extent and extent.slope == 0:
                    yield Guard(node, position.value, extent.value, position.slope * step)
        if isinstance(statement, tree.If | tree.For):
            yield from _guards(statement.body, scope, step)
            yield from _guards(statement.orelse, scope, step)
