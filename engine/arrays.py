"""The variables of NumPy arrays. Arrays whose memory overlaps share them.

A view stands for its root: the last array along its `.base` chain. Each root covers a range of
addresses, which is how two roots over one buffer, as from `np.frombuffer`, are found to overlap.
"""

import bisect
import collections
import itertools
import operator
import os
import threading
import weakref
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from weftline.engine.variables import Var, state_of

by_root: dict[int, tuple[Var, ...]] = {}
"""Keyed by `id`. The core reads this directly."""


class _Span:
    """A range of addresses. Spans never overlap, and last as long as some root covers them."""

    __slots__ = ("end", "roots", "start", "var")

    def __init__(self, start: int, end: int, var: Var) -> None:
        self.start, self.end, self.var, self.roots = start, end, var, 0


class _Root(weakref.ref[np.ndarray[Any, Any]]):
    __slots__ = ("key", "owns_memory", "spans")
    key: int
    owns_memory: bool
    spans: list[_Span]


_END = operator.attrgetter("end")
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire,
    after_in_parent=_lock.release,
    after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
)
_attempts = itertools.count()
_spans: list[_Span] = []  # Sorted.
_roots: dict[int, _Root] = {}
_dead: collections.deque[_Root] = collections.deque()


def vars_of_array(array: np.ndarray[Any, Any]) -> tuple[Var, ...]:
    root = _root_of(array)
    if id(root) not in by_root:
        with _lock:
            _register(root)
    return by_root[id(root)]


def _root_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    link: object = array
    while link is not None:
        if isinstance(link, np.ndarray):
            array, link = link, link.base
        elif isinstance(link, memoryview):
            link = link.obj
        else:  # `as_strided` puts an object of its own in the chain.
            link = (
                getattr(link, "base", None) if type(link).__module__.startswith("numpy") else None
            )
    return array


# A finalizer or a signal handler that pushes can re-enter what follows between any two steps.


def _register(array: np.ndarray[Any, Any]) -> None:
    _drop_dead_spans()
    start, end = byte_bounds(array) if array.size else (0, 0)
    var, root = Var(f"array of shape {array.shape}"), _Root(array, _forget)
    root.key, root.spans, root.owns_memory = id(array), [], array.flags.owndata
    _roots[id(root)] = root
    while True:
        attempt = next(_attempts)
        root.spans = _cover(start, end, var)
        if next(_attempts) == attempt + 1:
            break
        spans, root.spans = root.spans, []
        _uncover(spans)  # Another registration cut in, and may have filled the same gap.
    by_root.setdefault(root.key, tuple(dict.fromkeys(span.var for span in root.spans)) or (var,))


def _cover(start: int, end: int, var: Var) -> list[_Span]:
    """The spans of a range, with new ones for `var` in the gaps."""
    spans = []
    while start < end:
        span = _first_span_past(start)
        if span is None or span.start > start:
            span = _Span(start, end if span is None else min(span.start, end), var)
            bisect.insort(_spans, span, key=_END)
        span.roots += 1
        spans.append(span)
        start = span.end
    return spans


def _uncover(spans: list[_Span]) -> None:
    for span in spans:
        span.roots -= 1
        while span.roots == 0 and (gone := _spans.pop(_position_of(span))) is not span:
            bisect.insort(_spans, gone, key=_END)


def _position_of(span: _Span) -> int:
    return _spans.index(span, bisect.bisect_left(_spans, span.end, key=_END))


def _first_span_past(address: int) -> _Span | None:
    position = bisect.bisect_right(_spans, address, key=_END)
    return next((span for span in _spans[position : position + 1] if span.end > address), None)


def _forget(root: _Root) -> None:
    _dead.append(root)
    del _roots[id(root)]
    by_root.pop(root.key, None)


def _drop_dead_spans() -> None:
    for _ in range(len(_dead)):
        try:
            root = _dead.popleft()
        except IndexError:
            return
        # Another's memory outlives the array, and so must the order of the operators on it.
        if not root.owns_memory and any(state_of(span.var).holders for span in root.spans):
            _dead.append(root)
        else:
            _uncover(root.spans)
