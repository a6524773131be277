"""Typing of a function's statements, following its control flow."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from weftline.jit import markers, tree, vocabulary
from weftline.jit import types as t
from weftline.jit.errors import CompileError, Refusal, blaming
from weftline.jit.infer import conversions as c
from weftline.jit.infer import places, syntax
from weftline.jit.infer.assignments import Assignments
from weftline.jit.infer.expressions import Expressions
from weftline.jit.infer.program import Program, Site, declared_type
from weftline.jit.infer.promotion import join
from weftline.jit.infer.reductions import Reductions
from weftline.jit.infer.variables import (
    Edge,
    Slots,
    State,
    connect,
    is_settled,
    slots_of,
    without_values,
)
from weftline.jit.source import Source
from weftline.jit.tree import Const, Expr, Local, Stmt

# A loop's body is typed a few times for each time that the loop around it is.
_MAX_TRIPS = 4096
_MOST_VECTORS = 16
_RANGES = (range, markers.prange, vocabulary.independent, vocabulary.uncached)


def type_function(program: Program, source: Source, arguments: Sequence[t.Type]) -> tree.Function:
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
        self.assignments = Assignments(self.types, self.slots)
        self.reductions = Reductions(self.types, self.slots, self.assignments.declared)
        self.output: list[Stmt] = []
        self.reachable = True
        self.loops: list[_Loop] = []
        self.trips = 0

    def function(self, arguments: Sequence[t.Type]) -> tree.Function:
        definition, spelled = self.source.definition, self.source.definition.args
        location = self.source.locate(definition)
        parameters = []
        names = (*spelled.posonlyargs, *spelled.args, *spelled.kwonlyargs)
        for name, type_ in zip(names, arguments, strict=True):
            parameters.append(Local(name.arg, type_))
            with self.types.at(name):
                self.output += self.assignments.parameter(parameters[-1])
        self._block(definition.body, self.output)
        if self.reachable:
            self.output.append(tree.Return(c.constant(None), location))
        return tree.Function(location, parameters, self._settle_returns(), self.output)

    def _settle_returns(self) -> t.Type:
        returns = [node for node in tree.walk(self.output) if isinstance(node, tree.Return)]
        declared = declared_type(self.source, self.source.function.__annotations__.get("return"))
        result, context = declared or t.NONE, "every path must return the same type: "
        for count, statement in enumerate(returns, 1):
            with blaming(statement.location, context):
                result = declared or join([earlier.value for earlier in returns[:count]])
        for statement in returns:
            with blaming(statement.location, context):
                statement.value = (c.coerce if declared else c.convert)(statement.value, result)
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
        if folds := self.reductions.statement(node):
            self.output += folds
            return
        match node:
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                self.output += self.assignments.statement(site, node)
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
                holds = self.types.condition(test)
                if isinstance(holds, Const) and not holds.value:
                    self._end_path(failure)
                else:
                    self.output.append(tree.If(holds, [], [failure]))
            case ast.Raise():
                self._end_path(self._raise(site, node))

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
        self, node: ast.While | ast.For, begin: Callable[[], object], *, parallel: bool = False
    ) -> tuple[State, _Loop]:
        """Type a loop's body until the state at its head holds for every iteration."""
        entry, depth = Edge(self.types.state, self.output), len(self.loops)
        head, reductions = entry.state, self.reductions
        while True:
            self.trips += 1
            if self.trips > _MAX_TRIPS:
                raise Refusal("these loops are nested too deeply to compile")
            loop, accumulators = _Loop(parallel), dict(reductions.accumulators)
            self.loops.append(loop)
            self.types.state, self.output = dict(head), loop.body
            try:
                begin()
                loop.repeats += self._block(node.body, loop.body)
            except CompileError:
                # A variable's first value may not suit a use that only its later values reach.
                general = without_values(head, syntax.assigned_names([node]))
                if is_settled(head, general):
                    raise
                head, reductions.accumulators = general, accumulators
                continue
            finally:
                del self.loops[depth:]
            merged = self.slots.merge([head, *(edge.state for edge in loop.repeats)])
            if is_settled(head, merged) and accumulators == reductions.accumulators:
                connect([entry, *loop.repeats], merged)
                self.output = entry.statements
                return merged, loop
            head = merged

    def _while(self, node: ast.While) -> None:
        conditions: list[Expr] = []
        head, loop = self._repeat(node, lambda: conditions.append(self.types.condition(node.test)))
        statement = tree.While(loop.body, [], slots_of(head), conditions[-1])
        self.output.append(statement)
        endless = isinstance(statement.condition, Const) and statement.condition.value
        exits = [] if endless else self._branch(head, node.orelse, statement.orelse)
        self._join(exits + loop.breaks)

    def _for(self, site: Site, node: ast.For) -> None:
        with self.types.at(node.iter):
            kind, vectors, (start, stop, step) = self._range(site, node.iter)
        # A prange inside another is an ordinary loop: the outer one already has the threads.
        parallel = kind is markers.prange and not any(loop.parallel for loop in self.loops)
        counter = Local("counter", t.PY_INT)

        def begin() -> None:
            self.output += self.assignments.assign(node.target, tree.read(counter))

        initial = self.reductions.enter(node) if parallel else {}
        head, loop = self._repeat(node, begin, parallel=parallel)
        if parallel:
            totals = self.reductions.leave()
            connect([Edge(initial, self.output)], totals)
            head |= totals
        statement = tree.For(
            loop.body, [], slots_of(head), counter, start, stop, step, parallel, site.location
        )
        statement.vectors, statement.is_uncached = vectors, kind is vocabulary.uncached
        self.output.append(statement)
        self._join(self._branch(head, node.orelse, statement.orelse) + loop.breaks)

    def _range(self, site: Site, node: ast.expr) -> tuple[object, int | None, list[Expr]]:
        callee = self.types.value(node.func) if isinstance(node, ast.Call) else None
        kind = callee.value if isinstance(callee, Const) else None
        if not isinstance(node, ast.Call) or not any(kind is known for known in _RANGES):
            raise Refusal(
                "a `for` loop goes over range() or jit.prange(), as in `for i in range(len(x))`"
            )
        if node.keywords or not 1 <= len(node.args) <= 3:
            raise Refusal("a range takes one to three integers")
        bounds = [c.as_index(self.types.value(bound)) for bound in node.args]
        vectors = None
        if kind is vocabulary.independent or kind is vocabulary.uncached:
            vectors = c.static(bounds.pop(), "the number of vectors") if len(bounds) > 1 else 0
            if len(bounds) > 1 or not 0 <= vectors <= _MOST_VECTORS:
                raise Refusal(f"independent() takes a count, and up to {_MOST_VECTORS} vectors")
        if len(bounds) == 1:
            bounds.insert(0, tree.integer(0))
        step = places.checked_step(site, bounds[2]) if len(bounds) == 3 else tree.integer(1)
        return kind, vectors, [*bounds[:2], step]
