"""Typing of a function's statements, following its control flow."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from weftline.jit import markers, tree
from weftline.jit import types as t
from weftline.jit.errors import CompileError, Refusal
from weftline.jit.infer import conversions as c
from weftline.jit.infer import operators, places, reductions, syntax
from weftline.jit.infer.expressions import Expressions
from weftline.jit.infer.program import Program, Site, declared_type
from weftline.jit.infer.promotion import join, promote
from weftline.jit.infer.variables import (
    Binding,
    Edge,
    Slots,
    State,
    Unreadable,
    connect,
    is_settled,
    slots_of,
)
from weftline.jit.source import Source
from weftline.jit.tree import Const, Expr, Local, Stmt


def type_function(program: Program, source: Source, arguments: Sequence[t.Type]) -> tree.Function:
    syntax.check_syntax(source)
    return _Statements(program, source).function(arguments)


@dataclass
class _Loop:
    """One trip through a loop's body, and the paths that left it."""

    parallel: bool
    body: list[Stmt] = field(default_factory=list)
    repeats: list[Edge] = field(default_factory=list)
    breaks: list[Edge] = field(default_factory=list)


class _Statements:
    def __init__(self, program: Program, source: Source) -> None:
        self.source = source
        self.types = Expressions(program, source)
        self.slots = Slots()
        self.declared: dict[str, t.Type] = {}
        self.output: list[Stmt] = []
        self.reachable = True
        self.loops: list[_Loop] = []
        self.accumulators: dict[str, Binding] = {}  # Of the enclosing parallel loop.

    def function(self, arguments: Sequence[t.Type]) -> tree.Function:
        definition, spelled = self.source.definition, self.source.definition.args
        location = self.source.locate(definition)
        parameters = []
        names = (*spelled.posonlyargs, *spelled.args, *spelled.kwonlyargs)
        for name, type_ in zip(names, arguments, strict=True):
            parameters.append(Local(name.arg, type_))
            with self.types.at(definition):
                self._declare(name.arg, self.source.function.__annotations__.get(name.arg))
                self._bind(name.arg, tree.read(parameters[-1]))
        self._block(definition.body, self.output)
        if self.reachable:
            self.output.append(tree.Return(c.constant(None), location))
        return tree.Function(location, parameters, self._settle_returns(), self.output)

    def _settle_returns(self) -> t.Type:
        returns = [node for node in tree.walk(self.output) if isinstance(node, tree.Return)]
        declared = declared_type(self.source, self.source.function.__annotations__.get("return"))
        result = declared or t.NONE
        try:
            for count, statement in enumerate(returns, 1):  # noqa: B007
                result = declared or join([earlier.value for earlier in returns[:count]])
            for statement in returns:
                statement.value = (c.coerce if declared else c.convert)(statement.value, result)
        except Refusal as refusal:
            reason = f"every path must return the same type: {refusal}"
            raise CompileError(reason, statement.location) from None
        return result

    def _block(self, statements: Sequence[ast.stmt], output: list[Stmt]) -> list[Edge]:
        """Type statements into `output`, and give the path that runs off their end, if any."""
        outer, self.output, self.reachable = self.output, output, True
        for statement in statements:
            if self.reachable:
                with self.types.at(statement) as site:
                    self._statement(site, statement)
        self.output = outer
        return [Edge(self.types.state, output)] if self.reachable else []

    def _branch(self, state: State, body: Sequence[ast.stmt], output: list[Stmt]) -> list[Edge]:
        self.types.state = dict(state)
        return self._block(body, output)

    def _join(self, edges: list[Edge]) -> None:
        self.reachable = bool(edges)
        self.types.state = self.slots.merge([edge.state for edge in edges])
        connect(edges, self.types.state)

    def _end_path(self, statement: Stmt) -> None:
        self.output.append(statement)
        self.reachable = False

    def _statement(self, site: Site, node: ast.stmt) -> None:
        update = reductions.as_update(node)
        if update and update.name in self.accumulators:
            return self._reduce(update)
        match node:
            case ast.Assign(targets, value):
                typed = self.types.addressable(self.types.value(value))
                held = self._hold(typed) if len(targets) > 1 else typed
                for target in targets:
                    self._assign(target, held)
            case ast.AnnAssign(target, annotation, value):
                if isinstance(target, ast.Name):
                    self._declare(target.id, ast.unparse(annotation))
                if value is not None:
                    self._assign(target, self.types.addressable(self.types.value(value)))
            case ast.AugAssign():
                self._augment(site, node)
            case ast.Expr(value) if not isinstance(value, ast.Constant):
                self.output.append(tree.Evaluate(c.runtime(self.types.value(value))))
            case ast.If(test, body, orelse):
                self._if(self.types.condition(test), body, orelse)
            case ast.While():
                self._while(node)
            case ast.For():
                self._for(site, node)
            case ast.Break() | ast.Continue():
                self._jump(leaves_loop=isinstance(node, ast.Break))
            case ast.Return(value):
                if any(loop.parallel for loop in self.loops):
                    raise Refusal("a prange cannot be left with `return`")
                result = self.types.value(value) if value else c.constant(None)
                self._end_path(tree.Return(c.runtime(result), site.location))
            case ast.Assert(test, message):
                failure = tree.Raise(AssertionError, self._message(message), site.location)
                self.output.append(tree.If(self.types.condition(test), [], [failure]))
            case ast.Raise():
                self._end_path(self._raise(site, node))

    # Assignment

    def _declare(self, name: str, annotation: object) -> None:
        if declared := declared_type(self.source, annotation):
            self.declared[name] = declared

    def _hold(self, value: Expr) -> Expr:
        """Evaluate now, for use by later statements."""
        if isinstance(value, Const):
            return value
        temporary = Local("temporary", value.type)
        self.output.append(tree.Assign(temporary, value))
        return tree.read(temporary)

    def _bind(self, name: str, value: Expr) -> None:
        if name in self.declared:
            value = c.coerce(value, self.declared[name])
        local = self.slots.slot(name, value.type)
        if value.type != t.STATIC:
            self.output.append(tree.Assign(local, value))
        self.types.state[name] = Binding(local, value if isinstance(value, Const) else None)

    def _assign(self, target: ast.expr, value: Expr) -> None:
        with self.types.at(target) as site:
            if isinstance(target, ast.Name):
                self._bind(target.id, value)
            elif isinstance(target, ast.Tuple):
                if not isinstance(value.type, t.Tuple) or len(value.type.items) != len(target.elts):
                    raise Refusal(f"cannot unpack {c.describe(value)} into {len(target.elts)}")
                for part, item in zip(target.elts, self._hold_items(value), strict=True):
                    self._assign(part, item)
            else:
                pointer, in_array = self._address(site, target)
                self.output.append(tree.Evaluate(places.store(pointer, value, in_array=in_array)))

    def _hold_items(self, value: Expr) -> list[Expr]:
        if isinstance(value, tree.Apply) and value.operation == "tuple":
            return [self._hold(item) for item in value.operands]  # Constants stay constants.
        return c.items(self._hold(value))

    def _address(self, site: Site, target: ast.expr) -> tuple[Expr, bool]:
        """Where a subscript or attribute is stored, and whether that is in an array."""
        assert isinstance(target, ast.Attribute | ast.Subscript)
        base = self.types.value(target.value)
        if isinstance(target, ast.Attribute):
            return places.field_address(base, target.attr), False
        pointer = places.address(site, base, self.types.subscripts(target.slice))
        return pointer, isinstance(base.type, t.Array)

    def _augment(self, site: Site, node: ast.AugAssign) -> None:
        def updated(current: Expr) -> Expr:
            operation = syntax.BINARY[type(node.op)]
            return operators.binary(site, operation, current, self.types.value(node.value))

        if isinstance(node.target, ast.Name):
            return self._bind(node.target.id, updated(self.types.value(node.target)))
        with self.types.at(node.target) as target_site:
            pointer, in_array = self._address(target_site, node.target)
        pointer = self._hold(pointer)
        result = places.store(pointer, updated(places.load(pointer)), in_array=in_array)
        self.output.append(tree.Evaluate(result))

    # Raising

    def _raise(self, site: Site, node: ast.Raise) -> Stmt:
        match node:
            case ast.Raise(ast.Call(spelled, [] | [_] as arguments, []), None):
                message = self._message(arguments[0] if arguments else None)
            case ast.Raise(ast.Name() | ast.Attribute() as spelled, None):
                message = None
            case _:
                raise Refusal('the form to use is `raise SomeError("text")`')
        exception = c.static(self.types.value(spelled), "the exception")
        if not (isinstance(exception, type) and issubclass(exception, BaseException)):
            raise Refusal(f"{ast.unparse(spelled)} is not an exception class")
        return tree.Raise(exception, message, site.location)

    def _message(self, node: ast.expr | None) -> str | None:
        if node is None:
            return None
        message = self.types.value(node)
        if not (isinstance(message, Const) and isinstance(message.value, str)):
            raise CompileError("the message must be a constant string", self.source.locate(node))
        return message.value

    # Control flow

    def _if(self, condition: Expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        if isinstance(condition, Const):
            self._block(body if condition.value else orelse, self.output)
            return
        statement, state = tree.If(condition, [], []), self.types.state
        self.output.append(statement)
        edges = self._branch(state, body, statement.body)
        self._join(edges + self._branch(state, orelse, statement.orelse))

    def _jump(self, *, leaves_loop: bool) -> None:
        loop, jump = self.loops[-1], tree.Jump(leaves_loop)
        if leaves_loop and loop.parallel:
            raise Refusal("a prange cannot be left with `break`")
        (loop.breaks if leaves_loop else loop.repeats).append(Edge(self.types.state, jump.moves))
        self._end_path(jump)

    def _repeat(
        self, body: list[ast.stmt], begin: Callable[[], object], *, parallel: bool = False
    ) -> tuple[State, _Loop]:
        """Type a loop's body until the state at its head holds for every iteration."""
        entry, outer = Edge(self.types.state, self.output), self.output
        head = entry.state
        while True:
            loop, accumulators = _Loop(parallel), dict(self.accumulators)
            self.loops.append(loop)
            self.types.state, self.output = dict(head), loop.body
            begin()
            loop.repeats += self._block(body, loop.body)
            self.loops.pop()
            merged = self.slots.merge([head, *(edge.state for edge in loop.repeats)])
            if is_settled(head, merged) and accumulators == self.accumulators:
                connect([entry, *loop.repeats], merged)
                self.output = outer
                return merged, loop
            head = merged

    def _while(self, node: ast.While) -> None:
        conditions: list[Expr] = []
        head, loop = self._repeat(
            node.body, lambda: conditions.append(self.types.condition(node.test))
        )
        statement = tree.While(loop.body, [], slots_of(head), conditions[-1])
        self.output.append(statement)
        endless = isinstance(statement.condition, Const) and statement.condition.value
        exits = [] if endless else self._branch(head, node.orelse, statement.orelse)
        self._join(exits + loop.breaks)

    def _for(self, site: Site, node: ast.For) -> None:
        with self.types.at(node.iter):
            parallel, (start, stop, step) = self._range(site, node.iter)
        counter, outer_accumulators = Local("counter", t.PY_INT), self.accumulators
        # A prange inside another is an ordinary loop: the outer one already has the threads.
        parallel = parallel and not any(loop.parallel for loop in self.loops)
        initial = self._share_variables(node) if parallel else {}
        head, loop = self._repeat(
            node.body, lambda: self._assign(node.target, tree.read(counter)), parallel=parallel
        )
        if parallel:
            connect([Edge({**initial}, self.output)], {**self.accumulators})
            head |= self.accumulators
            self.accumulators = outer_accumulators
        statement = tree.For(
            loop.body, [], slots_of(head), counter, start, stop, step, parallel, site.location
        )
        self.output.append(statement)
        self._join(self._branch(head, node.orelse, statement.orelse) + loop.breaks)

    def _range(self, site: Site, node: ast.expr) -> tuple[bool, list[Expr]]:
        callee = self.types.value(node.func) if isinstance(node, ast.Call) else None
        kind = callee.value if isinstance(callee, Const) else None
        if not isinstance(node, ast.Call) or (kind is not range and kind is not markers.prange):
            raise Refusal("a `for` loop goes over range() or jit.prange()")
        if node.keywords or not 1 <= len(node.args) <= 3:
            raise Refusal("a range takes one to three integers")
        bounds = [c.as_index(self.types.value(bound)) for bound in node.args]
        if len(bounds) == 1:
            bounds.insert(0, tree.integer(0))
        step = places.checked_step(site, bounds[2]) if len(bounds) == 3 else tree.integer(1)
        return kind is markers.prange, [*bounds[:2], step]

    # Parallel loops

    def _share_variables(self, node: ast.For) -> dict[str, Binding]:
        """Make each variable that a prange assigns either an accumulator or private."""
        self.accumulators = {}
        for name, only_updated in reductions.assigned_names(node).items():
            entry = self.types.state.get(name)
            if only_updated and isinstance(entry, Binding):
                c.scalar(entry.read())
                self.accumulators[name] = entry
                reason = f"'{name}' is a reduction, which has no value until its prange ends"
            else:
                reason = (
                    f"'{name}' is assigned in a prange, so each iteration has its own; only a "
                    "reduction with +=, min or max carries a value in or out"
                )
            self.types.state[name] = Unreadable(reason)
        return dict(self.accumulators)

    def _reduce(self, update: reductions.Update) -> None:
        for node, subtracts in update.terms:
            term, current = self.types.value(node), self.accumulators[update.name].read()
            if update.operation in ("min", "max"):
                c.scalar(term)
                type_ = join([current, term])
            else:
                type_ = promote(c.scalar(current), c.scalar(term))
                type_ = t.PY_INT if type_ == t.PY_BOOL else type_
            type_ = c.coerce(Expr(type_), self.declared.get(update.name, type_)).type
            accumulator = self.slots.slot(update.name, type_)
            self.accumulators[update.name] = Binding(accumulator)
            term = c.convert(term, type_)
            term = operators.unary("neg", term) if subtracts else term
            self.output.append(tree.Reduce(accumulator, update.operation, term))
