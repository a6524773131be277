"""The backward pass: following histories from results to their sources, pushing as it goes."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from weftline import engine, ops
from weftline.ops import contexts, exchange
from weftline.ops.autograd import tape
from weftline.ops.autograd.tape import Leaf, Link, Node, Recorded

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

Totals: TypeAlias = dict[tuple[Node, int], "NDArray | None"]
"""For a node and one of its results, the gradient so far. None stands for zeros."""


def backward(
    heads: NDArray | Sequence[NDArray], head_grads: Any = None, retain_graph: bool = True
) -> None:
    """Push the gradients of the sum of these recorded results, for all that had `attach_grad`.

    `head_grads` has a gradient or None for each. If this raises, no `grad` has been changed.
    A history is always retained, for as long as its result.
    """
    if exchange.is_array(heads):
        is_listed = isinstance(head_grads, list | tuple) and len(head_grads) == 1
        is_listed = is_listed and (head_grads[0] is None or exchange.is_array(head_grads[0]))
        heads, head_grads = [heads], head_grads if is_listed else [head_grads]  # type: ignore[list-item]
    elif exchange.is_array(head_grads):
        head_grads = [head_grads]
    head_grads = [None] * len(heads) if head_grads is None else head_grads
    if not all(map(exchange.is_array, heads)):
        raise TypeError("backward takes an NDArray or a sequence of them")
    if len(head_grads) != len(heads):
        raise ValueError(f"backward got {len(head_grads)} gradients for {len(heads)} results")
    links = [link for link in map(tape.link_of, heads) if link is not None]
    if len(links) < len(heads):
        raise engine.EngineError(
            "backward: this array has no history; compute it inside `with autograd.record():`, "
            "from an array that has had attach_grad(). Update such an array in place, as in "
            "`w -= step`, since `w = w - step` makes one that has not"
        )
    with contexts.Setting({contexts.recording: None}):
        trace, gradients = contexts.tracing.get(), [*map(head_gradient, heads, head_grads)]
        store(propagate(links, gradients, 0 if trace is None else trace.since))


def head_gradient(head: NDArray, given: Any) -> NDArray:
    """What the caller gave for a result, or ones, with that result's dtype and device."""
    if given is None:
        return ops.ones_like(head)
    if not exchange.is_array(given):
        given = exchange.array(given, head.dtype, head.device)
    if given.shape != head.shape:
        if given.ndim and not given.size == head.size == 1:  # MXNet's numbers have shape (1,).
            raise ValueError(f"backward: out_grad has shape {given.shape}, not {head.shape}")
        given = ops.broadcast_to(given.reshape(()), head.shape)
    return conformed(given, head._layout)


def conformed(gradient: NDArray, like: Any) -> NDArray:
    if (gradient.dtype, gradient.device) == (like.native_dtype, like.device):
        return gradient
    return gradient._copied(like.native_dtype, like.device)


def propagate(links: Sequence[Link], gradients: Iterable[NDArray], since: int = 0) -> Totals:
    """The gradients at the sources that want them. A node older than `since` is a source."""
    nodes = _reached(links, since)
    calls = [x for x in nodes if isinstance(x, Recorded) and x.serial >= since]
    wanted = {x for x in nodes if not (isinstance(x, Leaf) and x.request == "null")} - {*calls}
    for node in nodes:
        if node.serial >= since:
            node.check()
    for call in calls:
        if any(link and link.node in wanted for link in call.inputs):
            wanted.add(call)

    totals: Totals = {}

    def accumulate(link: Link | None, term: NDArray | None) -> None:
        if link is not None and link.node in wanted:
            total = totals.get(link[:2])
            totals[link[:2]] = term if total is None else total if term is None else total + term

    for link, gradient in zip(links, gradients, strict=True):
        accumulate(link, gradient)
    for call in reversed(calls):
        reached = [at for at in range(call.results) if (call, at) in totals]
        if not reached and call in wanted:
            continue
        given = [totals.pop((call, position), None) for position in range(call.results)]
        with _named_after(call):
            terms: tape.Gradients = [None] * len(call.inputs)
            if any(each is not None for each in given):
                terms = call.pull(given, [bool(x and x.node in wanted) for x in call.inputs])
            onward = _union(call.reaches[at] for at in reached) if call.reaches else -1
            for at, (source, term) in enumerate(zip(call.inputs, terms, strict=True)):
                accumulate(source if onward >> at & 1 else None, term)
        call.use.is_over = True
    return totals


def reaches_of(links: Sequence[Link], sources: Sequence[tuple[Node, int]], since: int) -> list[int]:
    """For each link, a bit for each of the sources that it comes from."""
    bits = {source: 1 << at for at, source in enumerate(sources)}
    for node in _reached(links, since):
        if isinstance(node, Recorded) and node.serial >= since:
            union = _union(bits.get(link[:2], 0) for link in node.inputs if link)
            bits.update({(node, position): union for position in range(node.results)})
    return [bits.get(link[:2], 0) for link in links]


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def store(totals: Totals) -> None:
    leaves = [(node, total) for (node, _), total in totals.items() if isinstance(node, Leaf)]
    if len(leaves) < len(totals):
        raise engine.EngineError(
            "backward inside a compiled function cannot reach what was recorded outside it; "
            "detach that array, or call backward outside"
        )
    # An `out_grad` comes through unchanged by some calls, and may itself be one of these `grad`s.
    targets = {x for leaf, _ in leaves for x in exchange.variables_of(leaf.grad)}
    for at, (leaf, total) in enumerate(leaves):
        if total is not None and not targets.isdisjoint(exchange.variables_of(total)):
            leaves[at] = leaf, total.copy()
    for leaf, total in leaves:
        if leaf.request == "write":
            leaf.grad[...] = 0 if total is None else total
        elif total is not None:
            ops.add(leaf.grad, total, out=leaf.grad)


def _reached(links: Iterable[Link], since: int) -> list[Node]:
    """Oldest first, so that each comes after its inputs."""
    found = {link.node for link in links}
    unvisited = [*found]
    while unvisited:
        node = unvisited.pop()
        for link in node.inputs if node.serial >= since else ():
            if link is not None and link.node not in found:
                found.add(link.node)
                unvisited.append(link.node)
    return sorted(found, key=operator.attrgetter("serial"))


def _named_after(call: Recorded) -> contextlib.AbstractContextManager[None]:
    trace = contexts.tracing.get()
    if trace is None or call.label is None:
        return contextlib.nullcontext()
    return trace.naming(engine.hooks.Label(f"{call.label}_backward", like=call.label))
