"""What a symbol is made of, and evaluating that on arrays, which in a trace builds its graph."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from weftline.engine import Device, hooks
from weftline.ops.custom.calls import Invocation
from weftline.ops.custom.definitions import Definition
from weftline.ops.graph import trees
from weftline.ops.graph.tracing import Trace, untraced
from weftline.ops.layouts import DType, Shape
from weftline.ops.ndarray import NDArray

_counters: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)


def label_for(name: object, kind: str) -> hooks.Label:
    """The user's name, or one such as "dot0"."""
    if not isinstance(name, str | None):
        raise TypeError(f"a symbol's name is a string, got {type(name).__name__}")
    return hooks.Label(name or f"{kind}{next(_counters[kind])}")


class Output(NamedTuple):
    vertex: Vertex
    position: int = 0


@dataclasses.dataclass(eq=False, repr=False)
class Vertex:
    label: hooks.Label
    inputs: Sequence[Output]

    def output_name(self, position: int) -> str:
        return f"{self.label}_output"


@dataclasses.dataclass(eq=False, repr=False)
class Variable(Vertex):
    shape: Shape | None = None
    dtype: DType | None = None

    def output_name(self, position: int) -> str:
        return str(self.label)


@dataclasses.dataclass(eq=False, repr=False)
class Applied(Vertex):
    function: Callable[..., NDArray]
    arguments: trees.Outline  # Of the positional ones and the keywords, with inputs as leaves.
    needs_device: bool = False


@dataclasses.dataclass(eq=False, repr=False)
class CustomVertex(Vertex):
    definition: Definition

    def output_name(self, position: int) -> str:
        return f"{self.label}_{self.definition.outputs[position]}"


def in_order(outputs: Iterable[Output]) -> list[Vertex]:
    """Each after its inputs, from left to right."""
    finished: dict[Vertex, None] = {}
    stack = [(output.vertex, False) for output in outputs][::-1]
    while stack:
        vertex, is_expanded = stack.pop()
        if is_expanded:
            finished[vertex] = None
        elif vertex not in finished:
            stack += [(vertex, True), *((each.vertex, False) for each in vertex.inputs[::-1])]
    return [*finished]


def variables_in(order: Sequence[Vertex]) -> tuple[list[str], list[str]]:
    """The names of the arguments, and of the auxiliary states. One name is one array."""
    customs = (vertex for vertex in order if isinstance(vertex, CustomVertex))
    states = {
        x.vertex.label for each in customs for x in each.inputs[len(each.definition.inputs) :]
    }
    names = dict.fromkeys(str(vertex.label) for vertex in order if isinstance(vertex, Variable))
    return [name for name in names if name not in states], [x for x in names if x in states]


class Evaluation:
    """A variable that `arrays` lacks gets a stand-in there, if a custom operator knows its shape.

    `sessions` keeps each custom operator's instance. Without it none is made.
    """

    def __init__(
        self,
        trace: Trace,
        device: Device,
        arrays: dict[str, NDArray],
        sessions: dict[Vertex, NDArray] | None,
    ) -> None:
        self._trace, self._device, self._arrays, self._sessions = trace, device, arrays, sessions
        self._results: dict[Vertex, Sequence[NDArray]] = {}

    def run(self, order: Sequence[Vertex]) -> None:
        for vertex in order:
            try:
                with self._trace.naming(vertex.label):
                    if isinstance(vertex, Applied):
                        self._results[vertex] = [self._apply(vertex)]
                    elif isinstance(vertex, CustomVertex):
                        self._results[vertex] = self._invoke(vertex)
            except Exception as error:
                _blame(error, vertex)
                raise

    def __getitem__(self, output: Output) -> NDArray:
        vertex, position = output
        if not isinstance(vertex, Variable):
            return self._results[vertex][position]
        if vertex.label not in self._arrays:
            raise ValueError(
                f"the shape of {str(vertex.label)!r} is not known; pass it to simple_bind"
            )
        return self._arrays[vertex.label]

    def _apply(self, vertex: Applied) -> NDArray:
        args, kwargs = trees.filled(vertex.arguments, map(self.__getitem__, vertex.inputs))
        if vertex.needs_device:
            kwargs["device"] = self._device
        result = vertex.function(*args, **kwargs)
        if not isinstance(result, NDArray):
            raise TypeError(f"a symbol stands for one array, not a {type(result).__name__}")
        return result

    def _invoke(self, vertex: CustomVertex) -> Sequence[NDArray]:
        self._supply_missing(vertex)
        invocation = Invocation(vertex.definition, [self[x] for x in vertex.inputs], self._device)
        if self._sessions is None:
            return invocation.run(invocation.new_session())
        if vertex not in self._sessions:
            self._sessions[vertex] = untraced(invocation.new_session)
        return invocation.run(self._sessions[vertex])

    def _supply_missing(self, vertex: CustomVertex) -> None:
        def is_missing(output: Output) -> bool:
            return isinstance(output.vertex, Variable) and output.vertex.label not in self._arrays

        if any(map(is_missing, vertex.inputs)):
            known = [
                self[x]._layout if at == 0 or not is_missing(x) else None
                for at, x in enumerate(vertex.inputs)
            ]
            inputs, _, states = vertex.definition.infer(known, self._device)
            for output, layout in zip(vertex.inputs, [*inputs, *states], strict=True):
                if is_missing(output):
                    self._arrays[str(output.vertex.label)] = self._trace.input(layout)


def _blame(error: Exception, vertex: Vertex) -> None:
    place = f"{str(vertex.label)!r}, made at {vertex.label.made_at}"
    if type(error) in (ValueError, TypeError, IndexError) and len(error.args) == 1:
        error.args = (f"{error}; in {place}",)
    else:
        error.add_note(f"In {place}")
