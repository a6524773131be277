"""The typed tree: what inference produces, the analyses read, and lowering consumes.

Every conversion is explicit, so the operands of an operation already have the types it needs.
Nodes compare by identity.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import field, fields
from functools import cache, cached_property
from typing import Any

from weftline.jit import records
from weftline.jit import types as t
from weftline.jit.errors import Location

_CHANGE_MEMORY = frozenset(("store", "store_first", "atomic", "call_pointer"))


class Node:
    pass


@records.node
class Local:
    """A storage slot. A Python variable has one for each type that it takes."""

    name: str
    type: t.Type


@records.node
class Expr(Node):
    type: t.Type


@records.node
class Const(Expr):
    """A number or None; or, with type STATIC, a Python object that exists only while compiling."""

    value: Any


@records.node
class Read(Expr):
    local: Local


@records.node
class Apply(Expr):
    """A primitive that cannot fail. `lower/` has a rule for each operation's name."""

    operation: str
    operands: tuple[Expr, ...] = ()
    detail: Any = None


@records.node
class Choice(Expr):
    condition: Expr
    if_true: Expr
    if_false: Expr


@records.node
class Let(Expr):
    """Evaluates `value` once for a `body` that reads it several times."""

    local: Local
    value: Expr
    body: Expr


@records.node
class Index(Expr):
    """`position`, wrapped if negative, and checked to lie below `extent`."""

    position: Expr
    extent: Expr
    axis: int
    location: Location


@records.node
class Call(Expr):
    function: Function
    arguments: tuple[Expr, ...]
    location: Location


class Stmt(Node):
    pass


@records.node
class Assign(Stmt):
    local: Local
    value: Expr


@records.node
class Evaluate(Stmt):
    value: Expr


@records.node
class If(Stmt):
    condition: Expr
    body: list[Stmt]
    orelse: list[Stmt]


@records.node
class Repeat(Stmt):
    body: list[Stmt]
    orelse: list[Stmt]
    carried: list[Local]  # The variables that have a value when an iteration begins.


@records.node
class While(Repeat):
    condition: Expr


@records.node
class For(Repeat):
    """`counter` takes the values of the range. The body never assigns it."""

    counter: Local
    start: Expr
    stop: Expr
    step: Expr
    parallel: bool
    location: Location
    vectors: int | None = None  # At a step, if its iterations are independent. 0 leaves it to LLVM.
    is_uncached: bool = False


@records.node
class Reduce(Stmt):
    """Folds `value` into a variable that the iterations of a parallel loop share."""

    accumulator: Local
    operation: str  # add, mul, min or max
    value: Expr


@records.node
class Jump(Stmt):
    """`break` or `continue`, after the assignments that fit variables to their destination."""

    leaves_loop: bool
    moves: list[Stmt] = field(default_factory=list)


@records.node
class Return(Stmt):
    value: Expr
    location: Location


@records.node
class Raise(Stmt):
    exception: type[BaseException]
    message: str | None
    location: Location


@records.node
class Function:
    """One Python function, typed for one tuple of argument types."""

    location: Location
    parameters: list[Local]
    result: t.Type
    body: list[Stmt]

    @cached_property
    def needs_context(self) -> bool:
        """Whether it can fail or launch a parallel loop. If not, it is a plain C function."""
        return any(
            isinstance(node, Index | Raise)
            or (isinstance(node, For) and node.parallel)
            or (isinstance(node, Call) and node.function.needs_context)
            for node in walk(self.body)
        )

    @cached_property
    def changes_memory(self) -> bool:
        return may_change_memory(self.body)


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    kind: type = type(node)
    for name, holds_many in _fields_with_nodes(kind):
        if holds_many:
            found += getattr(node, name)
        else:
            found.append(getattr(node, name))
    return found


@cache
def _fields_with_nodes(kind: Any) -> list[tuple[str, bool]]:
    spelled = ((each.name, str(each.type)) for each in fields(kind))
    return [(name, "[" in text) for name, text in spelled if "Expr" in text or "Stmt" in text]


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and all below them, parents first. Called functions are not entered."""
    unvisited = [*nodes][::-1]
    while unvisited:
        node = unvisited.pop()
        yield node
        unvisited += children(node)[::-1]


def assigned(nodes: Iterable[Node]) -> Iterator[Local]:
    """The target of every assignment in the nodes."""
    for node in walk(nodes):
        match node:
            case Assign(local) | Let(_, local) | For(counter=local) | Reduce(local):
                yield local


def may_change_memory(nodes: Iterable[Node]) -> bool:
    return any(
        (isinstance(node, Apply) and node.operation in _CHANGE_MEMORY)
        or (isinstance(node, Call) and node.function.changes_memory)
        for node in walk(nodes)
    )


def read(local: Local) -> Read:
    return Read(local.type, local)


def integer(value: int) -> Const:
    return Const(t.PY_INT, value)
