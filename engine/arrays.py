"""The variables of NumPy arrays. Arrays whose memory overlaps share them.

A view stands for its root: the last array along its `.base` chain. Each root covers a range of
addresses, which is how two roots over one buffer, as from `np.frombuffer`, are found to overlap.
"""

import bisect
import collections
import operator
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from weftline.engine import compiled
from weftline.engine.variables import Var

Array = np.ndarray[Any, Any]

by_root: dict[int, tuple[Var, ...]] = {}
"""Keyed by `id`. The core reads this directly."""

# `as_strided` puts an object of a private class in the chain.
_LINKS: tuple[type, ...] = (np.ndarray, memoryview, type(as_strided(np.empty(0)).base))
_END = operator.attrgetter("end")


class _Span:
    """A range of addresses. Spans never overlap, and last at least while a root covers them."""

    __slots__ = ("end", "roots", "start", "var")

    def __init__(self, start: int, end: int, var: Var) -> None:
        self.start, self.end, self.var, self.roots = start, end, var, 0


class _Root(weakref.ref[Array]):
    __slots__ = ("end", "key", "owns_memory", "spans", "start", "vars")

    def __init__(self, array: Array, callback: object) -> None:
        self.key, self.owns_memory = id(array), array.flags.owndata
        self.start, self.end = byte_bounds(array) if array.size else (0, 0)
        self.spans: list[_Span] = []
        self.vars: list[Var] = []

    def share_with(self, others: Iterable["_Root"]) -> None:
        for other in others:
            if other is not self and max(self.start, other.start) < min(self.end, other.end):
                self.vars += other.vars


_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire,
    after_in_parent=_lock.release,
    after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
)
_spans: list[_Span] = []  # Sorted.
_is_editing_spans = False
_roots: dict[int, _Root] = {}
_strays: dict[int, _Root] = {}  # Roots that have no spans.
_dead: collections.deque[_Root] = collections.deque()
# Spans of another object's memory, which outlives its arrays. Each stays while its Var is in use.
_lingering: collections.deque[_Span] = collections.deque()
_SWEEP = 4  # How many of those each registration looks at.


def vars_of_array(array: Array) -> tuple[Var, ...]:
    root = _root_of(array)
    if id(root) not in by_root:
        with _lock:
            by_root.setdefault(id(root), _register(root))
    return by_root[id(root)]


def _root_of(array: Array) -> Array:
    link: Any = array
    while isinstance(link, _LINKS):
        array = link if isinstance(link, np.ndarray) else array
        link = getattr(link, "obj" if isinstance(link, memoryview) else "base")
    return array


def _register(array: Array) -> tuple[Var, ...]:
    """A finalizer or signal handler that pushes can re-enter this while the spans are half edited.

    Its root then becomes a stray, which is compared with other roots one by one. Each root sets
    its own variables before it looks at others', so of any two at least one sees the other.
    """
    global _is_editing_spans
    root, var = _Root(array, _forget), Var(f"array of shape {array.shape}")
    _roots[id(root)] = root
    if _is_editing_spans:
        root.vars = [var]
        _strays[id(root)] = root
        root.share_with([*dict(_roots).values(), *_dead])
    else:
        try:
            _is_editing_spans = True
            _drop_dead_spans()
            _cover(root, var)
        finally:
            _is_editing_spans = False
        root.share_with(dict(_strays).values())
    return tuple(dict.fromkeys(root.vars)) or (var,)


def _cover(root: _Root, var: Var) -> None:
    """Give a root the spans in its range, and new ones for `var` in the gaps."""
    start, position = root.start, bisect.bisect_right(_spans, root.start, key=_END)
    while start < root.end:
        if position < len(_spans) and _is_stale(_spans[position]):
            del _spans[position]
            continue
        following = _spans[position].start if position < len(_spans) else root.end
        if following > start:
            _spans.insert(position, _Span(start, min(following, root.end), var))
        span = _spans[position]
        span.roots += 1
        root.spans.append(span)
        root.vars.append(span.var)
        start, position = span.end, position + 1


def _forget(root: _Root) -> None:
    """This too can interrupt any code, so it leaves the spans for later."""
    by_root.pop(root.key, None)
    _dead.append(root)
    del _roots[id(root)]


def _drop_dead_spans() -> None:
    while _dead:
        root = _dead.popleft()
        _strays.pop(id(root), None)
        for span in root.spans:
            span.roots -= 1
            if root.owns_memory and span.roots == 0:
                _remove(span)
            elif span.roots == 0:
                _lingering.append(span)
    for _ in range(min(len(_lingering), _SWEEP)):
        span = _lingering.popleft()
        if _is_stale(span):
            _remove(span)
        elif span.roots == 0:
            _lingering.append(span)


def _is_stale(span: _Span) -> bool:
    return span.roots == 0 and not compiled.is_in_use(span.var)


def _remove(span: _Span) -> None:
    position = bisect.bisect_left(_spans, span.end, key=_END)
    if _spans[position : position + 1] == [span]:
        del _spans[position]
