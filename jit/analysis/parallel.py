"""What outlining a parallel loop needs: its inputs, its reductions and its amount of work."""

from collections.abc import Sequence
from typing import NamedTuple

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.analysis.affine import Scope
from weftline.jit.errors import CompileError
from weftline.jit.tree import Apply, Const, Expr, Local


class ParallelPlan(NamedTuple):
    captured: list[Local]
    reductions: dict[Local, str]
    is_flat: bool  # An iteration holds no loop, so a few hundred of them are still cheap.
    is_predictable: bool  # `weight` accounts for every loop inside, and no C function is called.
    weight: Expr  # Iterations of all loops, for one of this loop. It may read the counter.


def plan_of(loop: tree.For) -> ParallelPlan:
    nodes = list(tree.walk(loop.body))
    own = {loop.counter, *tree.assigned(loop.body)}
    reads = (node.local for node in nodes if isinstance(node, tree.Read))
    stated = _stated_weight(loop)
    return ParallelPlan(
        captured=[local for local in dict.fromkeys(reads) if local not in own],
        reductions={x.accumulator: x.operation for x in nodes if isinstance(x, tree.Reduce)},
        is_flat=not has_loop(loop.body),
        is_predictable=stated is not None or _is_predictable(loop.body, Scope.of(loop)),
        weight=stated or _weight(loop.body, Scope.of(loop)),
    )


def _stated_weight(loop: tree.For) -> Expr | None:
    for statement, scope in Scope.of(loop).statements(loop.body):
        match statement:
            case tree.Evaluate(Apply(operation="costs", operands=(work,))):
                if found := scope.affine(work):
                    return found.value
                reason = "costs() takes arithmetic on variables that are set before the loop"
                raise CompileError(reason, loop.location)
    return None


def has_loop(block: Sequence[tree.Stmt]) -> bool:
    return any(
        isinstance(node, tree.Repeat)
        or (isinstance(node, tree.Call) and has_loop(node.function.body))
        for node in tree.walk(block)
    )


def _is_predictable(block: Sequence[tree.Stmt], start: Scope) -> bool:
    for statement, scope in start.statements(block):
        expressions = [part for part in tree.children(statement) if isinstance(part, Expr)]
        if isinstance(statement, tree.While | tree.Jump) or not _is_straight(expressions):
            return False
        if isinstance(statement, tree.If) and has_loop([statement]):
            return False
        if isinstance(statement, tree.For) and _bounds(statement, scope) is None:
            return False
        nested = (
            (statement.body, statement.orelse) if isinstance(statement, tree.If | tree.For) else ()
        )
        if not all(_is_predictable(part, scope) for part in nested):
            return False
    return True


def _is_straight(nodes: Sequence[tree.Node]) -> bool:
    """Whether there is no loop and no C call, here or in any helper."""
    return not any(
        isinstance(node, tree.Repeat)
        or (isinstance(node, Apply) and node.operation == "call_pointer")
        or (isinstance(node, tree.Call) and not _is_straight(node.function.body))
        for node in tree.walk(nodes)
    )


def _bounds(loop: tree.For, scope: Scope) -> list[Expr] | None:
    found = [x.value for bound in (loop.start, loop.stop, loop.step) if (x := scope.affine(bound))]
    return found if len(found) == 3 else None


def _weight(block: Sequence[tree.Stmt], start: Scope) -> Expr:
    total: Expr = Const(t.FLOAT64, 1.0)
    for statement, scope in start.statements(block):
        if isinstance(statement, tree.For):
            inner = _float("mul", _trips(statement, scope), _weight(statement.body, scope))
            total = _float("add", total, inner)
        elif isinstance(statement, tree.If) and has_loop([statement]):
            branches = (_weight(branch, scope) for branch in (statement.body, statement.orelse))
            total = _float("add", total, _float("max", *branches))
    return total


def _trips(loop: tree.For, scope: Scope) -> Expr:
    if (bounds := _bounds(loop, scope)) is None:
        return Const(t.FLOAT64, 1.0)
    start, stop, step = (Apply(t.FLOAT64, "cast", (bound,)) for bound in bounds)
    return _float("max", Const(t.FLOAT64, 0.0), _float("truediv", _float("sub", stop, start), step))


def _float(operation: str, *operands: Expr) -> Expr:
    return Apply(t.FLOAT64, operation, operands)
