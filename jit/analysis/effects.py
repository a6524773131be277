"""Which array arguments a function reads and writes, found by tracing views to their source."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.errors import CompileError
from weftline.jit.tree import Apply, Expr, Local

Origin = int | Apply
"""Whose memory a view shows: a parameter's, by position, or that of a `jit.local` array."""

Shown: TypeAlias = "frozenset[Origin] | tuple[Shown, ...]"
"""What a value may show. A tuple keeps its items apart."""

Held = dict[Local, Shown]

_NOTHING: frozenset[Origin] = frozenset()
# Any other operation that is given a view might do anything with it.
_DERIVE = frozenset(("take", "slice", "data", "offset", "retype"))
_HARMLESS = frozenset(("extent", "prefetch", "eq", "ne"))


class _Exits(NamedTuple):
    """The paths that have left a function, and its innermost loop."""

    returns: list[tuple[tree.Return, Shown]]
    breaks: list[Held]
    repeats: list[Held]


class Effects(NamedTuple):
    """Positions of parameters."""

    reads: frozenset[int]
    writes: frozenset[int]
    returned: frozenset[int]


def effects_of(function: tree.Function) -> Effects:
    """Also refuses a `jit.local` array that could be used after its storage is gone or reused."""
    tracer = _Tracer()
    given = (_filled(x.type, frozenset({at})) for at, x in enumerate(function.parameters))
    returned = _flatten(tracer.call(function, tuple(given)))
    return Effects(*map(_parameters, (tracer.reads, tracer.writes, returned)))


class _Tracer:
    """Runs a function, and those it calls, on origins in place of values."""

    def __init__(self) -> None:
        self.reads: set[Origin] = set()
        self.writes: set[Origin] = set()
        self._results: dict[tuple[tree.Function, tuple[Shown, ...]], Shown] = {}

    def call(self, function: tree.Function, arguments: tuple[Shown, ...]) -> Shown:
        if (function, arguments) not in self._results:
            exits, result = _Exits([], [], []), _filled(function.result, _NOTHING)
            self._block(
                function.body, dict(zip(function.parameters, arguments, strict=True)), exits
            )
            for statement, shown in exits.returns:
                if not _flatten(shown) <= _flatten(arguments):
                    raise CompileError("a local array cannot be returned", statement.location)
                result = _either(result, shown)
            self._results[function, arguments] = result
        return self._results[function, arguments]

    def _block(self, block: Sequence[tree.Stmt], entry: Held, exits: _Exits) -> list[Held]:
        """Follow the statements, and give the path that runs off their end, if there is one."""
        paths = [entry]
        for statement in block:
            paths = self._statement(statement, _merge(paths), exits)
        return paths

    def _statement(self, node: tree.Stmt, held: Held, exits: _Exits) -> list[Held]:
        match node:
            case tree.Assign(local, value):
                shown = self._value(value, held)
                return [held | {local: shown} if local in held or _flatten(shown) else held]
            case tree.If(condition, body, orelse):
                self._value(condition, held)
                return self._block(body, held, exits) + self._block(orelse, held, exits)
            case tree.Repeat():
                return self._loop(node, held, exits)
            case tree.Jump(leaves_loop, moves):
                paths = self._block(moves, held, exits)
                (exits.breaks if leaves_loop else exits.repeats).extend(paths)
                return []
            case tree.Return(value):
                exits.returns.append((node, self._value(value, held)))
                return []
        self._operands(node, held)
        return [] if isinstance(node, tree.Raise) else [held]

    def _loop(self, loop: tree.Repeat, head: Held, outer: _Exits) -> list[Held]:
        exits, before = _Exits(outer.returns, [], []), None
        while head != before:
            if before is None or isinstance(loop, tree.While):
                self._operands(loop, head)
            before = head
            head = _merge([head, *self._block(loop.body, head, exits), *exits.repeats])
        _refuse_carried_locals(loop, head)
        return self._block(loop.orelse, head, outer) + exits.breaks

    def _operands(self, node: tree.Node, held: Held) -> tuple[Shown, ...]:
        return tuple([self._value(x, held) for x in tree.children(node) if isinstance(x, Expr)])

    def _value(self, node: Expr, held: Held) -> Shown:
        if isinstance(node, tree.Read) and node.local in held:
            return held[node.local]
        if isinstance(node, tree.Let):
            return self._value(node.body, held | {node.local: self._value(node.value, held)})
        operands = self._operands(node, held)
        match node:
            case tree.Call(function=function):
                return self.call(function, operands)
            case tree.Choice():
                return _either(*operands[1:])
            case Apply(operation="tuple"):
                return operands
            case Apply(operation="item", detail=int(position)) if isinstance(operands[0], tuple):
                return operands[0][position]
            case Apply(operation="local"):
                return frozenset({node})
            case Apply(operation=operation) if operation in _DERIVE:
                return operands[0]
            case Apply(operation="load" | "load_first"):
                self.reads |= _flatten(operands)
            case Apply(operation="store_first"):
                self.writes |= _flatten(operands)
            case Apply(operation="store"):  # A pointer that is stored could be used for anything.
                self.reads |= _flatten(operands[0])
                self.writes |= _flatten(operands)
            case Apply(operation=operation) if operation not in _HARMLESS:
                self.reads |= _flatten(operands)
                self.writes |= _flatten(operands)
        return _filled(node.type, _NOTHING)


def _refuse_carried_locals(loop: tree.Repeat, head: Held) -> None:
    for local in loop.carried:
        for origin in _flatten(head.get(local, _NOTHING)):
            if isinstance(origin, Apply) and origin in tree.walk(loop.body):
                _, location = origin.detail
                raise CompileError(
                    f"each iteration reuses this array's storage, so '{local.name}', which is "
                    "also assigned before the loop, cannot hold it",
                    location,
                )


def _filled(type_: t.Type, origins: frozenset[Origin]) -> Shown:
    if isinstance(type_, t.Tuple):
        return tuple(_filled(item, origins) for item in type_.items)
    return origins if isinstance(type_, t.Array | t.Address) else _NOTHING


def _flatten(shown: Shown) -> frozenset[Origin]:
    return _NOTHING.union(*map(_flatten, shown)) if isinstance(shown, tuple) else shown


def _either(a: Shown, b: Shown) -> Shown:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return tuple(map(_either, a, b))
    return _flatten((a, b))


def _merge(paths: Sequence[Held]) -> Held:
    merged: Held = {}
    for path in paths:
        for local, shown in path.items():
            merged[local] = _either(merged[local], shown) if local in merged else shown
    return merged


def _parameters(origins: Iterable[Origin]) -> frozenset[int]:
    return frozenset(origin for origin in origins if isinstance(origin, int))
