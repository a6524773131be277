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
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from weftline.engine.variables import Var

by_root: dict[int, tuple[Var, ...]] = {}
"""Keyed by `id`. The core reads this directly."""


class _Span:
    """A range of addresses. Spans never overlap, and last as long as some root covers them."""

    __slots__ = ("end", "roots", "start", "var")

    def __init__(self, start: int, end: int, var: Var) -> None:
        self.start, self.end, self.var, self.roots = start, end, var, 0


class _Root(weakref.ref[np.ndarray[Any, Any]]):
    __slots__ = ("key", "spans")
    key: int
    spans: list[_Span]


_START = operator.attrgetter("start")
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire,
    after_in_parent=_lock.release,
    after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
)
_spans: list[_Span] = []  # Sorted.
_roots: dict[int, _Root] = {}
_dead: collections.deque[_Root] = collections.deque()


def vars_of_array(array: np.ndarray[Any, Any]) -> tuple[Var, ...]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    if found := by_root.get(id(array)):
        return found
    start, end = byte_bounds(array) if array.size else (0, 0)
    with _lock:
        if id(array) not in by_root:
            _register(array, start, end)
        return by_root[id(array)]


def _register(array: np.ndarray[Any, Any], start: int, end: int) -> None:
    # Making objects can run finalizers, which may push. That is over before the spans change.
    var, root = Var(f"{array.dtype}{list(array.shape)} array"), _Root(array, _forget)
    root.key, root.spans = id(array), []
    _drop_dead_spans()
    position = bisect.bisect_right(_spans, start, key=_START)
    if position and _spans[position - 1].end > start:
        position -= 1
    while start < end:
        following = _spans[position].start if position < len(_spans) else end
        if following > start:
            _spans.insert(position, _Span(start, min(following, end), var))
        span = _spans[position]
        span.roots += 1
        root.spans.append(span)
        start, position = span.end, position + 1
    _roots[root.key] = root
    by_root[root.key] = tuple(dict.fromkeys(span.var for span in root.spans)) or (var,)


def _forget(root: _Root) -> None:
    """This can interrupt any code, `_register` included, so it leaves the spans for later."""
    _dead.append(root)
    _roots.pop(root.key, None)
    by_root.pop(root.key, None)


def _drop_dead_spans() -> None:
    while _dead:
        for span in _dead.pop().spans:
            span.roots -= 1
            if span.roots == 0:
                del _spans[bisect.bisect_left(_spans, span.start, key=_START)]
