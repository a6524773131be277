"""The history of arrays: which call made each, and whether it has been changed since.

A history lives as long as its array. It refers to other arrays only through views that have none
of their own, so there are no cycles, and dropping a result frees all that was saved for it.
"""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from weftline import engine
from weftline.ops import compiled, contexts, exchange
from weftline.ops.exchange import variables_of

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

Gradients: TypeAlias = Sequence["NDArray | None"]  # None stands for zeros.
Pull: TypeAlias = Callable[[Gradients, Sequence[bool]], Gradients]
"""From the gradients of a call's results, and which of its operands' are wanted, to the latter."""

serials = itertools.count()


@dataclasses.dataclass(slots=True)
class Use:
    """Whether a backward pass has gone through a node. Holding this keeps no history alive."""

    is_over: bool = False


class Node:
    """A source of values. Gradients go no further than one that has no `pull`."""

    __slots__ = ("serial", "use")
    inputs: Sequence[Link | None] = ()
    results = 1

    def __init__(self) -> None:
        self.serial, self.use = next(serials), Use()

    @property
    def is_differentiated(self) -> bool:
        return self.use.is_over

    def check(self) -> None:
        """Raise if its gradient would be wrong."""


class Leaf(Node):
    """An array that has had `attach_grad`."""

    __slots__ = ("grad", "request")

    def __init__(self, grad: NDArray, request: str) -> None:
        super().__init__()
        self.grad, self.request = grad, request


class Refusal(Node):
    """It stands where no right gradient can be given."""

    __slots__ = ("_message",)

    def __init__(self, message: str) -> None:
        super().__init__()
        self._message = message

    def check(self) -> None:
        raise engine.EngineError(self._message)


class Recorded(Node):
    """One call. Make it after the call, so that its guards see what that wrote."""

    __slots__ = ("_guards", "inputs", "label", "name", "pull", "reaches", "results")

    def __init__(
        self,
        name: str,
        inputs: Sequence[Link | None],
        pull: Pull,
        guarded: Iterable[NDArray],
        results: int = 1,
    ) -> None:
        super().__init__()
        self.name, self.inputs, self.pull, self.results = name, inputs, pull, results
        # For each result, a bit for each input that it comes from. Without this, all of them.
        self.reaches: Sequence[int] | None = None
        self._guards = [*map(Guard.of, guarded)]
        trace = contexts.tracing.get()
        self.label = None if trace is None else trace.label

    def check(self) -> None:
        for guard in self._guards:
            guard.check(self.name)


class Guard(NamedTuple):
    """An array's version. It does not keep the array's memory."""

    variables: tuple[Any, ...]
    version: int
    layout: object

    @staticmethod
    def of(array: NDArray) -> Guard:
        variables = variables_of(array)
        return Guard(variables, _version_of(variables), array._layout)

    def check(self, user: str) -> None:
        if _version_of(self.variables) != self.version:
            raise engine.EngineError(
                f"backward: an array of {self.layout} was changed in place after {user} used it, "
                "so the gradient would be wrong; change it after backward, or change a copy"
            )


class Link(NamedTuple):
    """An array's history: it is this result of that node, unless it has been written since."""

    node: Node
    position: int = 0
    version: int | None = None  # None for a leaf or a view of one, whatever it comes to hold.


DETACHED = Link(Node())

# The version that a recorded write left. Until the write has been both differentiated and written
# over, other views of the same memory depend on it in a way that their histories do not tell.
_recorded_writes: weakref.WeakKeyDictionary[Any, tuple[int, Use]] = weakref.WeakKeyDictionary()

_CHANGED = Link(
    Refusal("backward: a recorded result was changed, unrecorded or through a view, and then used")
)
_ALIASED = Link(
    Refusal(
        "backward: an array was used after a recorded write to another view of it, or to it after "
        "attach_grad; assign with x[key] = value, update parameters outside record(), and "
        "detach() what is meant as a constant"
    )
)


def link_of(operand: Any) -> Link | None:
    """Where the gradient of its present value goes. None if it is a constant."""
    if not exchange.is_array(operand):
        return None
    link = _present_link(operand)
    if (trace := contexts.tracing.get()) is not None:
        trace.assume(operand, link)
    return link


def links_of(arrays: Sequence[NDArray]) -> list[Link | None]:
    """`link_of` for each, outside a trace. Constants and leaves, the usual case, are quickest."""
    links: list[Link | None] = [getattr(each, "_history", None) for each in arrays]
    for link in links:
        if link is not None and (link.version is not None or link is DETACHED):
            return [*map(_present_link, arrays)]
    return [*map(_present_link, arrays)] if _recorded_writes else links


def _present_link(array: NDArray) -> Link | None:
    link: Link | None = getattr(array, "_history", None)
    if link is DETACHED:
        return None
    if link is not None and link.version is not None:
        if link.version == _version_of(variables_of(array)):
            return link
        if array.dtype.kind == "f" and not link.node.is_differentiated:
            return _CHANGED
        link = None  # It has served, and been given another value.
    if _recorded_writes and any(map(_holds_recorded_write, variables_of(array))):
        return _ALIASED
    return link


def _holds_recorded_write(variable: Any) -> bool:
    version, use = _recorded_writes.get(variable, (None, None))
    return use is not None and (not use.is_over or version == _version_of((variable,)))


def leaf_of(array: NDArray) -> Leaf | None:
    link = getattr(array, "_history", None)
    return link.node if link is not None and isinstance(link.node, Leaf) else None


def check_request(request: object) -> None:
    if request not in ("write", "add", "null"):
        raise ValueError(f'grad_req is "write", "add" or "null", got {request!r}')


def attach(array: NDArray, grad: NDArray, request: str) -> None:
    """Make it a leaf."""
    check_request(request)
    if array.dtype.kind != "f":
        raise TypeError(f"only an array of floats has a gradient, not {array._layout}")
    if (trace := contexts.tracing.get()) is not None and not trace.stands_for(array):
        raise engine.EngineError("call attach_grad on this array before the compiled function")
    array._history = Link(Leaf(grad, request))
    for variable in variables_of(array) if _recorded_writes else ():
        _recorded_writes.pop(variable, None)


def derive(array: NDArray, node: Node, position: int = 0) -> None:
    """Give a new array its history."""
    array._history = Link(node, position, _version_of(variables_of(array)))


def derive_from(source: Any, array: NDArray, node: Node) -> None:
    """The same. A view of a leaf follows it, and so never turns into a constant by an update."""
    link: Link | None = getattr(source, "_history", None)
    if link and link is not DETACHED and link.version is None and array._holder is source._holder:
        array._history = Link(node)
    else:
        derive(array, node)


def overwrite(array: NDArray, node: Node) -> None:
    """Give one to an array that a recorded call has written."""
    use = Use(is_over=True)  # A leaf is a source again after its next write.
    if leaf_of(array) is None:
        derive(array, node)
        use = node.use
    for variable in variables_of(array) if array.dtype.kind == "f" else ():
        _recorded_writes[variable] = _version_of((variable,)), use


def forget(array: NDArray) -> None:
    """All of it has been overwritten with constants, which may be only part of another view."""
    link, trace = getattr(array, "_history", None), contexts.tracing.get()
    if link is None or link is DETACHED or leaf_of(array) is not None:
        return
    if trace is None or trace.has_made(array):
        overwrite(array, Recorded("an assignment", (), nothing, ()))
    else:
        del array._history


def nothing(gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
    return [None] * len(wanted)


def check_recordable(target: NDArray) -> None:
    """Before a recorded write."""
    trace = contexts.tracing.get()
    if trace is not None and not trace.has_made(target):
        raise engine.EngineError(
            "a compiled function cannot record a write to an array from outside it; "
            "return the new value, or write it under autograd.pause()"
        )


def saved(operand: Any) -> Any:
    """An array's values without its history, or a copy of what the caller may go on to change."""
    if isinstance(operand, list | tuple):
        return tuple(map(saved, operand))
    if isinstance(operand, np.ndarray):
        return operand.copy()
    return compiled.view(operand._layout, 0, operand) if exchange.is_array(operand) else operand


def _version_of(variables: Iterable[Any]) -> int:
    trace, total = contexts.tracing.get(), 0
    for variable in variables:
        total += engine.hooks.writes_pushed(variable) if isinstance(variable, engine.Var) else 0
        total += 0 if trace is None else trace.writes[variable]
    return total
