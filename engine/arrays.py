"""The variables of NumPy arrays. Arrays whose memory overlaps share them.

A view stands for its root: the last array along its `.base` chain. Each root covers a range of
addresses, which is how two roots over one buffer, as from `np.frombuffer`, are found to overlap.
Such roots share a territory, whose layout says which variables stand for which addresses.
"""

import bisect
import collections
import operator
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from weftline.engine import compiled
from weftline.engine.tiling import Atlas, Layout
from weftline.engine.tiling_geometry import Array
from weftline.engine.variables import Var, parts_of
from weftline.jit.locks import RLock

by_root: dict[int, tuple[Var, ...] | Atlas] = {}
"""Keyed by `id`. The core reads this directly. An entry is dropped when a layout is replaced."""

# `as_strided` puts an object of a private class in the chain.
_LINKS: tuple[type, ...] = (np.ndarray, memoryview, type(as_strided(np.empty(0)).base))
_END, _REST = operator.attrgetter("end"), operator.attrgetter("rest")


class _Territory:
    """The memory that one root was the first to cover. `_lock` guards changes to it."""

    __slots__ = ("is_shared", "layout")

    def __init__(self, layout: Layout) -> None:
        self.layout, self.is_shared = layout, False


class _Span:
    """A range of addresses. Spans never overlap, and last at least while a root covers them."""

    __slots__ = ("end", "roots", "start", "territory")

    def __init__(self, start: int, end: int, territory: _Territory) -> None:
        self.start, self.end, self.territory, self.roots = start, end, territory, 0


class _Root(weakref.ref[Array]):
    __slots__ = ("end", "key", "owns_memory", "spans", "start", "territories")

    def __init__(self, array: Array, callback: object) -> None:
        self.key, self.owns_memory = id(array), array.flags.owndata
        self.start, self.end = byte_bounds(array) if array.size else (0, 0)
        self.spans: list[_Span] = []
        self.territories: list[_Territory] = []

    def share_with(self, others: Iterable["_Root"]) -> None:
        for other in others:
            if other is not self and max(self.start, other.start) < min(self.end, other.end):
                self.territories += other.territories

    def layouts(self) -> list[Layout]:
        return [*dict.fromkeys([territory.layout for territory in self.territories])]


_lock = RLock()
os.register_at_fork(
    before=_lock.acquire,
    after_in_parent=_lock.release,
    after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
)
_spans: list[_Span] = []  # Sorted.
_is_editing_spans = False
_roots: dict[int, _Root] = {}
_by_key: dict[int, _Root] = {}  # One of those for each array, which may have registered twice.
_strays: dict[int, _Root] = {}  # Roots that have no spans.
_dead: collections.deque[_Root] = collections.deque()
# Spans of another object's memory, which outlives its arrays. Each stays while it is in use.
_lingering: collections.deque[_Span] = collections.deque()
_SWEEP = 4  # How many of those each registration looks at.


def vars_of_array(array: Array) -> tuple[Var, ...]:
    root = _root_of(array)
    entry = by_root.get(id(root))
    if entry is None:
        with _lock:
            layouts = _record_of(root).layouts()
            is_tiled = any(map(operator.attrgetter("tilings"), layouts))
            entry = Atlas.of(layouts) if is_tiled else tuple(map(_REST, layouts))
            by_root[id(root)] = entry
    return entry.vars_of(array) if isinstance(entry, Atlas) else entry


def layouts_of(array: Array) -> list[Layout]:
    """One, unless its root overlaps several roots that were seen before it."""
    with _lock:
        return _record_of(_root_of(array)).layouts()


def replace_layouts(array: Array, expected: Sequence[Layout], layout: Layout) -> bool:
    """Unless `layouts_of` no longer gives what is expected."""
    with _lock:
        return _replace_layouts(array, expected, layout)


def _replace_layouts(array: Array, expected: Sequence[Layout], layout: Layout) -> bool:
    root = _record_of(_root_of(array))
    if root.layouts() != expected:
        return False
    changed = set(root.territories)
    sharers = dict(_roots).values() if any(each.is_shared for each in changed) else [root]
    keys = [each.key for each in sharers if not changed.isdisjoint(each.territories)]
    try:
        for territory in changed:
            territory.layout = layout
    finally:
        for key in keys:
            by_root.pop(key, None)
    return True


def _record_of(root: Array) -> _Root:
    return _by_key.get(id(root)) or _by_key.setdefault(id(root), _register(root))


def _root_of(array: Array) -> Array:
    link: Any = array
    while isinstance(link, _LINKS):
        array = link if isinstance(link, np.ndarray) else array
        link = getattr(link, "obj" if isinstance(link, memoryview) else "base")
    return array


def _register(array: Array) -> _Root:
    """A finalizer or signal handler that pushes can re-enter this while the spans are half edited.

    Its root then becomes a stray, which is compared with other roots one by one. Each root sets
    its own territories before it looks at others', so of any two at least one sees the other.
    """
    global _is_editing_spans
    root, own = _Root(array, _forget), _Territory(Layout(Var(f"array of shape {array.shape}")))
    _roots[id(root)] = root
    if _is_editing_spans:
        root.territories = [own]
        _strays[id(root)] = root
        root.share_with([*dict(_roots).values(), *_dead])
    else:
        try:
            _is_editing_spans = True
            _drop_dead_spans()
            _cover(root, own)
        finally:
            _is_editing_spans = False
        root.share_with(dict(_strays).values())
    root.territories = [*dict.fromkeys(root.territories)] or [own]
    for territory in root.territories:
        territory.is_shared |= territory is not own
    return root


def _cover(root: _Root, own: _Territory) -> None:
    """Give a root the spans in its range, and new ones of its own territory in the gaps."""
    start, position = root.start, bisect.bisect_right(_spans, root.start, key=_END)
    while start < root.end:
        if position < len(_spans) and _is_stale(_spans[position]):
            del _spans[position]
            continue
        following = _spans[position].start if position < len(_spans) else root.end
        if following > start:
            _spans.insert(position, _Span(start, min(following, root.end), own))
        span = _spans[position]
        span.roots += 1
        root.spans.append(span)
        root.territories.append(span.territory)
        start, position = span.end, position + 1


def _forget(root: _Root) -> None:
    """This too can interrupt any code, so it leaves the spans for later."""
    by_root.pop(root.key, None)
    _by_key.pop(root.key, None)
    _dead.append(root)
    del _roots[id(root)]
    for territory in root.territories:
        if root.owns_memory and territory.layout.tilings and not territory.is_shared:
            territory.layout = Layout(territory.layout.rest)  # Tiles can be many, so they go now.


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
    if span.roots != 0:
        return False
    layout = span.territory.layout
    parts = (part for var in layout for part in parts_of(var)) if layout.is_superseded else layout
    return not any(map(compiled.is_in_use, parts))


def _remove(span: _Span) -> None:
    position = bisect.bisect_left(_spans, span.end, key=_END)
    if _spans[position : position + 1] == [span]:
        del _spans[position]
