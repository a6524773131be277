"""Recognising the statements that fold values into a variable shared by a `prange`."""

import ast
from typing import NamedTuple


class Update(NamedTuple):
    """`name = name <operation> term`, for each term in turn. A flagged term is subtracted."""

    name: str
    operation: str
    terms: list[tuple[ast.expr, bool]]


def as_update(statement: ast.AST) -> Update | None:
    match statement:
        case ast.AugAssign(ast.Name(name), op, term):
            return _arithmetic(name, ast.BinOp(ast.Name(name), op, term))
        case ast.Assign([ast.Name(name)], ast.BinOp() as value):
            return _arithmetic(name, value)
        case ast.Assign([ast.Name(name)], ast.Call(ast.Name("min" | "max" as which), terms, [])):
            others = [term for term in terms if not _is_name(term, name)]
            if others and len(others) == len(terms) - 1:
                return Update(name, which, [(term, False) for term in others])
    return None


def _arithmetic(name: str, value: ast.BinOp) -> Update | None:
    operation = _operation(value.op)
    if operation is None:
        return None
    subtracts = isinstance(value.op, ast.Sub)
    if _is_name(value.left, name):
        return Update(name, operation, [(value.right, subtracts)])
    if _is_name(value.right, name) and not subtracts:
        return Update(name, operation, [(value.left, False)])
    earlier = _arithmetic(name, value.left) if isinstance(value.left, ast.BinOp) else None
    if earlier and earlier.operation == operation:
        return Update(name, operation, [*earlier.terms, (value.right, subtracts)])
    return None


def _operation(op: ast.operator) -> str | None:
    return {ast.Add: "add", ast.Sub: "add", ast.Mult: "mul"}.get(type(op))


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def assigned_names(loop: ast.For) -> dict[str, bool]:
    """Each name that the loop assigns, and whether all its assignments are one kind of update."""
    stores: dict[str, int] = {}
    operations: dict[str, list[str]] = {}
    for part in (loop.target, *loop.body):
        for node in ast.walk(part):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                stores[node.id] = stores.get(node.id, 0) + 1
            elif update := as_update(node):
                operations.setdefault(update.name, []).append(update.operation)
    return {
        name: len(found := operations.get(name, [])) == count and len(set(found)) == 1
        for name, count in stores.items()
    }
