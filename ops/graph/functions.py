"""`compile`: a function of arrays, traced once for each signature and then replayed."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from weftline import engine
from weftline.ops import compiled, contexts, exchange, layouts
from weftline.ops.autograd import tape, walk
from weftline.ops.autograd.tape import Gradients, Leaf, Link, Node, Recorded, Refusal
from weftline.ops.graph import programs, trees
from weftline.ops.graph.programs import Graph, Passes
from weftline.ops.graph.tracing import Trace
from weftline.ops.ndarray import NDArray

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MOST_VARIANTS = 64  # Of one function. A program that keeps changing shapes must not leak.
_ARRAYS, _ONLY_ARRAYS = (NDArray, np.ndarray), {NDArray}
_LAYOUT = operator.attrgetter("_layout")


def compile(fn: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A function that does to arrays what `fn` does, through a graph that is fused and replayed.

    `fn` itself runs once for each signature: the shapes, dtypes and strides of the arrays among its
    arguments, and the values of the rest. Its other effects are not repeated.
    """
    if not callable(fn):
        raise TypeError(f"compile takes a function, got {type(fn).__name__}")
    name = _name_of(fn)
    variants: dict[object, _Variant] = {}

    @functools.wraps(fn)
    def replay(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        arrays: list[Any] = [*args]
        if kwargs or {*map(type, args)} != _ONLY_ARRAYS:
            outline = trees.outline_of((args, kwargs), _ARRAYS, given := list[Any]())
            arrays = [x if type(x) is NDArray else _read_only_copy(x) for x in given]
        else:
            outline = _positional_outline(len(args))
        if contexts.tracing.get() is not None:
            return _call(fn, outline, arrays)
        links, inputs = tape.links_of(arrays), arrays
        key = (outline, contexts.recording.get(), contexts.training.get(), *map(_LAYOUT, arrays))
        if any(links):
            key += (*map(_kind_of, links),)
            inputs = [*arrays, *[x.node.grad for x in links if x and isinstance(x.node, Leaf)]]
        try:
            variant = variants.get(key)
        except TypeError as error:
            raise TypeError(
                f"{name}: an argument that is no array must be hashable: {error}"
            ) from None
        if variant is None or not variant.still_holds():
            if len(variants) >= _MOST_VARIANTS:
                variants.clear()
            variant = variants[key] = _Variant(name, fn, outline, arrays, links)
        if variant.passes.forward.changes_an_alias(inputs):
            return _call(fn, outline, arrays)
        return variant.run(inputs, links)

    return replay


@functools.cache
def _positional_outline(count: int) -> trees.Outline:
    return trees.outline_of(((...,) * count, {}), type(...), [])


def _call(fn: Callable[..., Any], outline: trees.Outline, arrays: Sequence[NDArray]) -> Any:
    """It gets copies of the caller's containers, so a change to one would be lost."""
    args, kwargs = trees.filled(outline, iter(arrays))
    result = fn(*args, **kwargs)
    after = trees.outline_of((args, kwargs), _ARRAYS, held := list[Any]())
    if after != outline or not all(map(operator.is_, held, arrays)):
        raise engine.EngineError(
            f"{_name_of(fn)} changed a list or dict among its arguments, which a compiled function "
            "cannot do. Return the new values, or write into an array: p[key][...] = value"
        )
    return result


def _name_of(fn: Callable[..., Any]) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def _read_only_copy(given: Any) -> NDArray:
    """As an operator's would be. A write to the copy would be lost, so it is an error."""
    copy = exchange.array(given)
    like = copy._layout
    layout = layouts.strided(like.shape, like.strides, like.dtype, like.device, is_writable=False)
    return compiled.view(layout, 0, copy)  # type: ignore[no-any-return]


def _kind_of(link: Link | None) -> str | None:
    return link and (link.node.request if isinstance(link.node, Leaf) else "derived")


class _Variant:
    """The graph for one signature. Its inputs are the arguments' arrays, and then their `grad`s."""

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        outline: trees.Outline,
        arrays: Sequence[NDArray],
        links: Sequence[Link | None],
    ) -> None:
        self._name = name
        self._refusal: Refusal | None = None
        self._sources: list[int | Link] = []  # Of each gradient: an argument, or a captured array.
        with Trace() as trace:
            stand_ins = [trace.input(each._layout) for each in arrays]
            grads = [
                x for x in map(functools.partial(_mimic, trace), stand_ins, links) if x is not None
            ]
            inputs = [trace.ref(each).buffer for each in (*stand_ins, *grads)]
            arguments = {x._history[:2]: at for at, x in enumerate(stand_ins) if links[at]}
            outputs = self._sort_out(trace, stand_ins, _call(fn, outline, stand_ins))
            # One that it updates, such as a running mean, may change again before `backward`.
            self._is_guarded = [not trace.writes[each._holder] for each in stand_ins]
            forward = Graph(trace.cut(), inputs, [*map(trace.ref, outputs)])
            self._captured = [array for array, _ in trace.assumed.values()]
            self._assumed = [link for _, link in trace.assumed.values()]
            backward = self._differentiate(trace, outputs, arguments)
        self.passes = Passes(forward, backward)

    def still_holds(self) -> bool:
        return not self._captured or tape.links_of(self._captured) == self._assumed

    def run(self, inputs: list[NDArray], links: Sequence[Link | None]) -> Any:
        outputs, kept = self.passes.split(self.passes.forward.run(inputs))
        if self._recorded:
            node = self._refusal or self._record(inputs[: len(links)], links, kept)
            for position, (at, follows_leaf) in enumerate(self._recorded):
                if follows_leaf:
                    outputs[at]._history = Link(node, position)
                else:
                    tape.derive(outputs[at], node, position)
        every = [*inputs[: len(links)], *self._constants, *outputs]
        return trees.filled(self._outline, map(every.__getitem__, self._picks))

    def _sort_out(self, trace: Trace, arguments: list[NDArray], returned: Any) -> list[NDArray]:
        """The arrays that the graph has to give. The others are handed back as they are."""
        arrays: list[NDArray] = []
        self._outline = trees.outline_of(returned, NDArray, arrays)
        others = {id(x): x for x in arrays}
        for each in arguments:
            others.pop(id(each), None)
        outputs = [x for x in others.values() if trace.stands_for(x) or _is_recorded(trace, x)]
        for each in outputs:
            del others[id(each)]
        self._constants = [*others.values()]
        positions = {id(x): at for at, x in enumerate([*arguments, *self._constants, *outputs])}
        self._picks = [positions[id(each)] for each in arrays]
        return outputs

    def _differentiate(
        self, trace: Trace, outputs: list[NDArray], arguments: dict[tuple[Any, ...], int]
    ) -> Graph:
        recorded = [at for at, each in enumerate(outputs) if _is_recorded(trace, each)]
        heads = [trace.input(programs.head_layout(outputs[at])) for at in recorded]
        links: Any = [tape.link_of(outputs[at]) for at in recorded]
        self._recorded = [(at, x.version is None) for at, x in zip(recorded, links, strict=True)]
        try:
            totals = contexts.unrecorded(walk.propagate, links, heads, trace.since)
        except engine.EngineError as error:  # It is no error unless `backward` is called.
            self._refusal = Refusal(str(error))
            return Graph([], [], [])
        outside = [x for x in totals if x in arguments or x[0].serial < trace.since]
        outside.sort(key=lambda source: totals[source] is None)  # Zeros need no output.
        self._sources = [arguments.get(source, Link(*source)) for source in outside]
        self._reaches = walk.reaches_of(links, outside, trace.since)
        gradients = [trace.ref(x) for x in map(totals.get, outside) if x is not None]
        return Graph(trace.cut(), [trace.ref(each).buffer for each in heads], gradients)

    def _record(
        self, arrays: list[NDArray], links: Sequence[Link | None], kept: list[NDArray]
    ) -> Recorded:
        sources = [links[x] if isinstance(x, int) else x for x in self._sources]
        guarded = [*itertools.compress(arrays, self._is_guarded), *self.passes.guarded(kept)]
        pull = functools.partial(self._pull, kept)
        node = Recorded(self._name, sources, pull, guarded, len(self._recorded))
        node.reaches = self._reaches
        return node

    def _pull(self, kept: list[NDArray], given: Gradients, wanted: Sequence[bool]) -> Gradients:
        gradients = self.passes.backward(given, kept)
        return [*gradients, *[None] * (len(wanted) - len(gradients))]


def _mimic(trace: Trace, stand_in: NDArray, link: Link | None) -> NDArray | None:
    """Give it the same kind of history. A leaf gets a stand-in for its `grad`, which this gives."""
    if link is not None and isinstance(link.node, Leaf):
        tape.attach(stand_in, grad := trace.input(link.node.grad._layout), link.node.request)
        return grad
    if link is not None:
        tape.derive(stand_in, Node())
    return None


def _is_recorded(trace: Trace, output: NDArray) -> bool:
    """Whether the caller may want its gradient. Not so for the loss of a whole training step."""
    link = tape.link_of(output)
    if link is None or isinstance(link.node, Leaf):
        return False
    is_ours = trace.stands_for(output) or link.node.serial >= trace.since
    return is_ours and (contexts.recording.get() is not None or not link.node.is_differentiated)
