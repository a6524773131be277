"""Which array arguments a function reads and writes, found by tracing views to their source."""

from typing import NamedTuple

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.errors import CompileError
from weftline.jit.tree import Apply, Call, Expr, Local

Origin = int | Apply
"""Whose memory a view shows: a parameter's, by position, or that of a `jit.local` array."""

# Any other operation that is given a view might do anything with it.
_ONLY_DERIVE = frozenset(("take", "slice", "data", "offset", "retype", "tuple", "item"))
_HARMLESS = _ONLY_DERIVE | {"extent", "prefetch", "eq", "ne"}


class Effects(NamedTuple):
    """Positions of parameters."""

    reads: frozenset[int]
    writes: frozenset[int]
    returned: frozenset[int]


def effects_of(function: tree.Function) -> Effects:
    """Also refuses a `jit.local` array that could be used after its storage is gone or reused."""
    return _Tracer(function, {}).effects()


class _Tracer:
    def __init__(self, function: tree.Function, known: dict[tree.Function, Effects]) -> None:
        self._nodes = list(tree.walk(function.body))
        self._known = known
        self._held: dict[Local, set[Origin]] = {
            parameter: {position} for position, parameter in enumerate(function.parameters)
        }
        assignments = [node for node in self._nodes if isinstance(node, tree.Assign | tree.Let)]
        growing = True
        while growing:
            growing = False
            for node in assignments:
                held, found = self._held.setdefault(node.local, set()), self._origins(node.value)
                growing |= not found <= held
                held |= found

    def effects(self) -> Effects:
        reads: set[Origin] = set()
        writes: set[Origin] = set()
        returned: set[Origin] = set()
        for node in self._nodes:
            match node:
                case Apply(operation="load", operands=(pointer,)):
                    reads |= self._origins(pointer)
                case Apply(operation="store", operands=(value, pointer)):
                    reads |= self._origins(value)
                    writes |= self._origins(value) | self._origins(pointer)
                case Apply(operation=operation) if operation not in _HARMLESS:
                    escaping = set().union(*map(self._origins, node.operands))
                    reads |= escaping
                    writes |= escaping
                case Call():
                    reads |= self._passed(node, self._callee(node).reads)
                    writes |= self._passed(node, self._callee(node).writes)
                case tree.Return(value, location):
                    returned |= self._origins(value)
                    if any(isinstance(origin, Apply) for origin in returned):
                        raise CompileError("a local array cannot be returned", location)
                case tree.Repeat():
                    self._refuse_carried_locals(node)
        return Effects(*map(_parameters, (reads, writes, returned)))

    def _refuse_carried_locals(self, loop: tree.Repeat) -> None:
        for local in loop.carried:
            for origin in self._held.get(local, ()):
                if isinstance(origin, Apply) and origin in tree.walk(loop.body):
                    _, location = origin.detail
                    raise CompileError(
                        f"each iteration reuses this array's storage, so '{local.name}', which is "
                        "also assigned before the loop, cannot hold it",
                        location,
                    )

    def _origins(self, value: Expr) -> set[Origin]:
        if isinstance(value.type, t.Scalar | t.Vector | t.Valueless):
            return set()
        match value:
            case tree.Read(_, local):
                return set(self._held.get(local, ()))
            case Apply(operation="local"):
                return {value}
            case Apply(operation=operation) if operation in _ONLY_DERIVE:
                return set().union(*map(self._origins, value.operands))
            case tree.Choice():
                return self._origins(value.if_true) | self._origins(value.if_false)
            case tree.Let():
                return self._origins(value.body)
            case Call():
                return self._passed(value, self._callee(value).returned)
        return set()

    def _callee(self, call: Call) -> Effects:
        if call.function not in self._known:
            self._known[call.function] = _Tracer(call.function, self._known).effects()
        return self._known[call.function]

    def _passed(self, call: Call, positions: frozenset[int]) -> set[Origin]:
        return set().union(*(self._origins(call.arguments[position]) for position in positions))


def _parameters(origins: set[Origin]) -> frozenset[int]:
    return frozenset(origin for origin in origins if isinstance(origin, int))
