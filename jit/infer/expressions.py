"""Typing of expressions: each kind of syntax, handed to the rule that knows it."""

import ast
import contextlib
import inspect
import typing
from collections.abc import Callable, Iterator, Sequence

from weftline.jit import types as t
from weftline.jit.errors import CompileError, Refusal, blaming
from weftline.jit.infer import (
    advice,
    builtins,
    folding,
    mathematics,
    operators,
    places,
    primitives,
    syntax,
    ufuncs,
)
from weftline.jit.infer import conversions as c
from weftline.jit.infer.program import Program, Site, c_signature, evaluate_annotation
from weftline.jit.infer.promotion import join
from weftline.jit.infer.variables import State, Unreadable
from weftline.jit.layout import type_of
from weftline.jit.markers import Compilable
from weftline.jit.source import Source
from weftline.jit.tree import Apply, Choice, Const, Expr
from weftline.jit.vocabulary import Extern

# By identity, since what a user calls may hash and compare in any way, or not at all.
_RULES = {
    id(target): rule
    for target, rule in (
        builtins.RULES | mathematics.RULES | ufuncs.RULES | primitives.RULES
    ).items()
}


class Expressions:
    """Types the expressions of one function, against the current state of its variables."""

    def __init__(self, program: Program, source: Source) -> None:
        self.program = program
        self.source = source
        self.state: State = {}

    @contextlib.contextmanager
    def at(self, node: ast.expr | ast.stmt | ast.arg) -> Iterator[Site]:
        """Blame `node` for any refusal inside the block."""
        location = self.source.locate(node)
        with blaming(location):
            yield Site(self.program, self.source, location)

    def value(self, node: ast.expr) -> Expr:
        # `at`, spelled out: this runs for every node, and context managers are slow.
        location = self.source.locate(node)
        try:
            return self._type(Site(self.program, self.source, location), node)
        except Refusal as refusal:
            raise CompileError(str(refusal), location) from None

    def condition(self, node: ast.expr) -> Expr:
        """The truth of an expression. Operands of `and` and `or` need no common type here."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return self._short_circuit(node, node.values, self.condition)
            return c.truth(self.value(node))

    def is_builtin(self, name: str) -> bool:
        return inspect.isbuiltin(self._outer_value(name))

    def _is_variable(self, name: str) -> bool:
        return name in self.source.function.__code__.co_varnames

    def _outer_value(self, name: str) -> object:
        """The value of a global, closure variable or builtin, or None if it is none of them."""
        with contextlib.suppress(Refusal):
            if not self._is_variable(name):
                return self.program.look_up(self.source, name)
        return None

    def subscripts(self, node: ast.expr) -> places.Subscripts:
        if isinstance(node, ast.Tuple):
            return [self._subscript(part) for part in node.elts]
        single = self._subscript(node)
        if isinstance(single, Expr) and isinstance(single.type, t.Tuple):
            if not c.is_inert(single):
                raise Refusal("assign this tuple to a name before using it as a subscript")
            return c.items(single)
        return [single]

    def _subscript(self, node: ast.expr) -> Expr | places.Slice:
        if not isinstance(node, ast.Slice):
            return self.value(node)
        bounds = (part and self.value(part) for part in (node.lower, node.upper, node.step))
        return places.Slice(*(x if x and x.type != t.NONE else None for x in bounds))

    def _type(self, site: Site, node: ast.expr) -> Expr:
        if (exact := folding.exact_integer(node, self._outer_value)) is not None:
            return c.constant(exact)
        match node:
            case ast.Constant(value):
                return c.constant(value)
            case ast.Name(name):
                return self._name(name)
            case ast.Attribute(holder, name):
                return self._attribute(self.value(holder), name)
            case ast.Subscript(base, chosen):
                return places.subscript(site, self.value(base), self.subscripts(chosen))
            case ast.Tuple(parts):
                return c.make_tuple([self.value(part) for part in parts])
            case ast.BinOp(left, op, right):
                operation = syntax.BINARY[type(op)]
                return operators.binary(site, operation, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return _choose(self.condition(operand), *map(c.constant, (False, True)))
            case ast.UnaryOp(op, operand):
                return operators.unary(syntax.UNARY[type(op)], self.value(operand))
            case ast.BoolOp(_, operands):
                return self._short_circuit(node, operands, self.value)
            case ast.Compare(left, ops, rights):
                return self._comparisons(self.value(left), ops, rights)
            case ast.IfExp(test, body, orelse):
                condition = self.condition(test)
                if isinstance(condition, Const):
                    return self.value(body if condition.value else orelse)
                return _choose(condition, self.value(body), self.value(orelse))
            case ast.Call():
                return self._call(site, node)
        raise Refusal("this expression is not supported here")

    def _name(self, name: str) -> Expr:
        entry = self.state.get(name)
        if isinstance(entry, Unreadable):
            raise Refusal(entry.reason)
        if entry is not None:
            return entry.read()
        if self._is_variable(name):
            raise Refusal(f"'{name}' may be read before it is assigned")
        return c.constant(self.program.look_up(self.source, name))

    def _attribute(self, holder: Expr, name: str) -> Expr:
        if isinstance(holder.type, t.Array):
            return builtins.array_attribute(holder, name)
        if isinstance(holder.type, t.Reference):
            return places.load(places.field_address(holder, name))
        if isinstance(holder, Const) and holder.type == t.STATIC:
            return c.constant(self.program.attribute(holder.value, name))
        hint = "; cast a number by calling the type, as in np.float32(v)" * (name == "astype")
        raise Refusal(f"{holder.type} has no attribute '{name}' in compiled code{hint}")

    def _short_circuit(
        self, node: ast.BoolOp, operands: Sequence[ast.expr], evaluate: Callable[[ast.expr], Expr]
    ) -> Expr:
        if len(operands) == 1:
            return evaluate(operands[0])
        stops_on = isinstance(node.op, ast.Or)

        def go_on(first: Expr) -> Expr:
            condition = c.truth(first)
            if isinstance(condition, Const) and condition.value == stops_on:
                return first
            rest = self._short_circuit(node, operands[1:], evaluate)
            return _choose(condition, *((first, rest) if stops_on else (rest, first)))

        return c.once(evaluate(operands[0]), go_on)

    def _comparisons(self, left: Expr, ops: list[ast.cmpop], rights: list[ast.expr]) -> Expr:
        operation, right = syntax.COMPARISONS[type(ops[0])], self.value(rights[0])
        if len(ops) == 1:
            return operators.compare(operation, left, right)

        def go_on(held: list[Expr]) -> Expr:
            first = operators.compare(operation, *held)
            rest = self._comparisons(held[1], ops[1:], rights[1:])
            return _choose(c.truth(first), rest, c.constant(False))

        return c.each_once([left, right], go_on)

    def _call(self, site: Site, node: ast.Call) -> Expr:
        rule = None
        if isinstance(node.func, ast.Attribute):
            holder = self.value(node.func.value)
            rule = primitives.method(holder, node.func.attr)
            callee = holder if rule else self._attribute(holder, node.func.attr)
        else:
            callee = self.value(node.func)
        target = callee.value if isinstance(callee, Const) else None
        rule = rule or _RULES.get(id(target))
        arguments = [self._argument(target, at, part) for at, part in enumerate(node.args)]
        if not all(keyword.arg for keyword in node.keywords):
            raise Refusal("unpacking with `**` is not supported in compiled code")
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}

        if isinstance(target, Compilable):
            return site.call(target, *arguments, **keywords)
        if rule is not None:
            return _apply_rule(rule, site, node, arguments, keywords)
        if isinstance(target, Extern):
            callee = primitives.extern_pointer(target)
        if isinstance(callee.type, t.Signature) and not keywords:
            return primitives.call_pointer(callee, [self.addressable(x) for x in arguments])
        if (scalar := _scalar_type(target)) and len(arguments) == 1 and not keywords:
            return builtins.cast(scalar, arguments[0])
        how = "this way " if scalar or isinstance(callee.type, t.Signature) else ""
        hint = f"; {instead}" if (instead := advice.instead_of(target)) else ""
        raise Refusal(f"{ast.unparse(node.func)} cannot be called {how}in compiled code{hint}")

    def _argument(self, target: object, position: int, node: ast.expr) -> Expr:
        """Python evaluates an argument that spells a type, such as `Pointer[i64]`."""
        spells_type = position == 0 and any(target is f for f in primitives.TAKE_A_TYPE)
        if spells_type and isinstance(node, ast.Subscript | ast.BinOp | ast.Constant):
            spelling = node.value if isinstance(node, ast.Constant) else ast.unparse(node)
            return Const(t.STATIC, evaluate_annotation(self.source, spelling))
        value = self.value(node)
        wants_pointer = target is typing.cast or isinstance(target, Compilable)
        return self.addressable(value) if wants_pointer else value

    def addressable(self, value: Expr) -> Expr:
        """A function named where a value is wanted becomes a pointer to it."""
        target = value.value if isinstance(value, Const) else None
        if isinstance(target, Extern):
            return primitives.extern_pointer(target)
        if not isinstance(target, Compilable):
            return value
        signature = c_signature(target._source)
        function = self.program.c_function(target._source, signature)
        return Apply(signature, "function", (), function)


def _choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    if isinstance(condition, Const):
        return if_true if condition.value else if_false
    common = join([if_true, if_false])
    return Choice(common, condition, c.convert(if_true, common), c.convert(if_false, common))


def _scalar_type(spelling: object) -> t.Scalar | None:
    with contextlib.suppress(Refusal):
        if isinstance(type_ := type_of(spelling), t.Scalar):
            return type_
    return None


def _apply_rule(
    rule: Callable[..., Expr],
    site: Site,
    node: ast.Call,
    arguments: Sequence[Expr],
    keywords: dict[str, Expr],
) -> Expr:
    try:
        return rule(site, *arguments, **keywords)
    except TypeError:
        try:  # Only now, since a signature takes longer to work out than most rules do to run.
            inspect.signature(rule).bind(site, *arguments, **keywords)
        except TypeError as error:
            raise Refusal(f"{ast.unparse(node.func)}(): {error}") from None
        raise
