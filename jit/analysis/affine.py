"""Expressions in a loop that can be evaluated ahead of it, for any value of its counter."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.tree import Apply, Const, Expr, Local, Node

# These cannot trap or touch memory, so evaluating one early is safe.
_PURE = frozenset(
    (
        *("add", "sub", "mul", "neg", "floordiv", "mod", "min", "max", "abs", "cast"),
        *("and_", "or_", "xor", "lshift", "rshift", "extent", "item", "tuple"),
    )
)
_STEEPEST = 2**20


class Affine(NamedTuple):
    """`value` reads only the counter and what the loop leaves alone."""

    value: Expr
    slope: int  # How much it grows when the counter grows by one.


class Scope:
    """A point in a loop's body, which knows the variables that were defined on the way to it."""

    def __init__(self, assignments: Counter[Local], defined: dict[Local, Affine]) -> None:
        self._assignments = assignments
        self._defined = defined

    @staticmethod
    def of(loop: tree.For) -> "Scope":
        counter = Affine(tree.read(loop.counter), 1)
        return Scope(Counter(tree.assigned(loop.body)), {loop.counter: counter})

    def statements(self, block: Sequence[tree.Stmt]) -> Iterator[tuple[tree.Stmt, "Scope"]]:
        """Each statement of a block that begins here, with the scope just before it."""
        scope = self
        for statement in block:
            yield statement, scope
            if isinstance(statement, tree.Assign) and self._assignments[statement.local] == 1:
                found = scope.affine(statement.value)
                if found:
                    scope = Scope(self._assignments, scope._defined | {statement.local: found})

    def affine(self, node: Node) -> Affine | None:
        if isinstance(node, Const):
            return Affine(node, 0)
        if isinstance(node, tree.Read):
            unchanging = None if node.local in self._assignments else Affine(node, 0)
            return self._defined.get(node.local, unchanging)
        if not (isinstance(node, Apply) and node.operation in _PURE):
            return None
        operands = [found for operand in node.operands if (found := self.affine(operand))]
        if len(operands) != len(node.operands):
            return None
        slope = _slope(node, operands) if any(operand.slope for operand in operands) else 0
        if slope is None or abs(slope) > _STEEPEST:
            return None
        values = tuple(operand.value for operand in operands)
        return Affine(Apply(node.type, node.operation, values, node.detail), slope)


def _slope(node: Apply, operands: list[Affine]) -> int | None:
    if node.type not in (t.PY_INT, t.INT64):  # Narrower arithmetic wraps early.
        return None
    match node.operation, operands:
        case "add", [a, b]:
            return a.slope + b.slope
        case "sub", [a, b]:
            return a.slope - b.slope
        case "neg", [a]:
            return -a.slope
        case "cast", [a]:
            return a.slope
        case "mul", [Affine(Const(value=factor)), a] | [a, Affine(Const(value=factor))]:
            return int(a.slope * factor)
    return None
