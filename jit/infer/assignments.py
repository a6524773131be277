"""Typing of assignments: to variables, to tuples of targets, and to memory."""

import ast

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer import conversions as c
from weftline.jit.infer import operators, places, syntax
from weftline.jit.infer.expressions import Expressions
from weftline.jit.infer.program import Site, declared_type
from weftline.jit.infer.variables import Binding, Slots
from weftline.jit.tree import Const, Expr, Local, Stmt


class Assignments:
    """Each method updates the state of the variables, and gives the statements to run."""

    def __init__(self, types: Expressions, slots: Slots) -> None:
        self._types = types
        self._slots = slots
        self.declared: dict[str, t.Type] = {}  # The variables that an annotation has fixed.

    def parameter(self, given: Local) -> list[Stmt]:
        self._declare(given.name, self._types.source.function.__annotations__.get(given.name))
        return self._bind(given.name, tree.read(given))

    def statement(self, site: Site, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> list[Stmt]:
        if isinstance(node, ast.AugAssign):
            return self._augment(site, node)
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            self._declare(node.target.id, ast.unparse(node.annotation))
        output: list[Stmt] = []
        if node.value is not None:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            value = self._types.addressable(self._types.value(node.value))
            held = _hold(value, output) if len(targets) > 1 else value
            for target in targets:
                output += self.assign(target, held)
        return output

    def assign(self, target: ast.expr, value: Expr) -> list[Stmt]:
        with self._types.at(target) as site:
            if isinstance(target, ast.Name):
                return self._bind(target.id, value)
            if isinstance(target, ast.Tuple):
                return self._unpack(target.elts, value)
            pointer, in_array = self._address(site, target)
            return [tree.Evaluate(places.store(pointer, value, in_array=in_array))]

    def _declare(self, name: str, annotation: object) -> None:
        if declared := declared_type(self._types.source, annotation):
            self.declared[name] = declared

    def _bind(self, name: str, value: Expr) -> list[Stmt]:
        if name in self.declared:
            value = c.coerce(value, self.declared[name])
        local = self._slots.slot(name, value.type)
        self._types.state[name] = Binding(local, value if isinstance(value, Const) else None)
        return [] if value.type == t.STATIC else [tree.Assign(local, value)]

    def _unpack(self, targets: list[ast.expr], value: Expr) -> list[Stmt]:
        if not isinstance(value.type, t.Tuple) or len(value.type.items) != len(targets):
            raise Refusal(f"cannot unpack {c.describe(value)} into {len(targets)}")
        output: list[Stmt] = []
        if isinstance(value, tree.Apply) and value.operation == "tuple":
            items = [_hold(item, output) for item in value.operands]  # Constants stay constants.
        else:
            items = c.items(_hold(value, output))
        for target, item in zip(targets, items, strict=True):
            output += self.assign(target, item)
        return output

    def _address(self, site: Site, target: ast.expr) -> tuple[Expr, bool]:
        """Where a subscript or attribute is stored, and whether that is in an array."""
        assert isinstance(target, ast.Attribute | ast.Subscript)
        base = self._types.value(target.value)
        if isinstance(target, ast.Attribute):
            return places.field_address(base, target.attr), False
        pointer = places.address(site, base, self._types.subscripts(target.slice))
        return pointer, isinstance(base.type, t.Array)

    def _augment(self, site: Site, node: ast.AugAssign) -> list[Stmt]:
        def updated(current: Expr) -> Expr:
            operation = syntax.BINARY[type(node.op)]
            return operators.binary(site, operation, current, self._types.value(node.value))

        if isinstance(node.target, ast.Name):
            return self._bind(node.target.id, updated(self._types.value(node.target)))
        with self._types.at(node.target) as target_site:
            pointer, in_array = self._address(target_site, node.target)
        output: list[Stmt] = []
        pointer = _hold(pointer, output)
        result = places.store(pointer, updated(places.load(pointer)), in_array=in_array)
        return [*output, tree.Evaluate(result)]


def _hold(value: Expr, output: list[Stmt]) -> Expr:
    """Evaluate now, for use by later statements."""
    if isinstance(value, Const):
        return value
    temporary = Local("temporary", value.type)
    output.append(tree.Assign(temporary, value))
    return tree.read(temporary)
