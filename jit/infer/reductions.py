"""The variables that a `prange` assigns. Each is a reduction, or private to one iteration."""

import ast
from collections.abc import Mapping
from typing import NamedTuple

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.infer import conversions as c
from weftline.jit.infer import operators, syntax
from weftline.jit.infer.expressions import Expressions
from weftline.jit.infer.promotion import join, promote
from weftline.jit.infer.variables import Binding, Slots, State, Unreadable


class Update(NamedTuple):
    """`name = name <operation> term`, for each term in turn. A flagged term is subtracted."""

    name: str
    operation: str
    terms: list[tuple[ast.expr, bool]]


class Reductions:
    """Types the updates in one function's pranges, which do not nest."""

    def __init__(self, types: Expressions, slots: Slots, declared: Mapping[str, t.Type]) -> None:
        self._types = types
        self._slots = slots
        self._declared = declared
        self.accumulators: dict[str, Binding] = {}  # Of the prange being typed.

    def enter(self, loop: ast.For) -> State:
        """Hide what the loop assigns from its body, and give the reductions' first values."""
        parts = (loop.target, *loop.body)
        updates = [x for part in parts for node in ast.walk(part) if (x := self._as_update(node))]
        for name, stores in syntax.assigned_names(parts).items():
            operations = [update.operation for update in updates if update.name == name]
            only_updated = len(operations) == stores and len(set(operations)) == 1
            entry = self._types.state.get(name)
            if only_updated and isinstance(entry, Binding):
                c.scalar(entry.read())
                self.accumulators[name] = entry
                reason = f"'{name}' is a reduction, which has no value until its prange ends"
            else:
                reason = (
                    f"'{name}' is assigned in a prange, so each iteration has its own; only a "
                    "reduction with one of +=, *=, min and max carries a value in or out"
                )
            self._types.state[name] = Unreadable(reason)
        return {**self.accumulators}

    def leave(self) -> State:
        """Where the reductions' results are."""
        totals, self.accumulators = self.accumulators, {}
        return {**totals}

    def statement(self, node: ast.stmt) -> list[tree.Stmt]:
        """The folds that a statement stands for, or none if it does not update a reduction."""
        update = self._as_update(node) if self.accumulators else None
        if update is None or update.name not in self.accumulators:
            return []
        return [self._fold(update.name, update.operation, *term) for term in update.terms]

    def _fold(self, name: str, operation: str, node: ast.expr, subtracts: bool) -> tree.Stmt:
        term, current = self._types.value(node), self.accumulators[name].read()
        type_: t.Type = promote(c.scalar(current), c.scalar(term))
        if operation in ("min", "max"):
            type_ = join([current, term])
        elif type_ == t.PY_BOOL:
            type_ = t.PY_INT
        type_ = c.coerce(tree.Expr(type_), self._declared.get(name, type_)).type
        if t.element_of(type_).kind == "b":  # NumPy adds booleans with `or`.
            operation = {"add": "max", "mul": "min"}.get(operation, operation)
        accumulator = self._slots.slot(name, type_)
        self.accumulators[name] = Binding(accumulator)
        term = c.convert(term, type_)
        term = operators.unary("neg", term) if subtracts else term
        return tree.Reduce(accumulator, operation, term)

    def _as_update(self, statement: ast.AST) -> Update | None:
        match statement:
            case ast.AugAssign(ast.Name(name), op, term):
                return _arithmetic(name, ast.BinOp(ast.Name(name), op, term))
            case ast.Assign([ast.Name(name)], ast.BinOp() as value):
                return _arithmetic(name, value)
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("min" | "max" as how), terms, [])):
                others = [term for term in terms if not _is_name(term, name)]
                if others and len(others) == len(terms) - 1 and self._types.is_builtin(how):
                    return Update(name, how, [(term, False) for term in others])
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
