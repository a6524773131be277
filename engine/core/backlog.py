"""The limits on unfinished work. The caller holds the admission lock.

An operator counts until it is reclaimed, which is when its memory is released. A blocked pusher
reclaims for itself, so it never waits for that.
"""

from __future__ import annotations

from weftline.engine.core.state import Backlog
from weftline.jit import function
from weftline.jit.lowlevel import i64


@function
def make_room(backlog: Backlog, count: i64, nbytes: i64) -> bool:
    """Whether so much more may be added. What could never fit passes when it would be alone."""
    fits = backlog.count == 0 or count <= backlog.most_count - backlog.count
    if fits and (backlog.bytes == 0 or nbytes <= backlog.most_bytes - backlog.bytes):
        return True
    if backlog.credit_count <= 0 or backlog.credit_bytes <= 0:
        return False
    backlog.credit_count -= count
    backlog.credit_bytes -= nbytes
    return True


@function
def add(backlog: Backlog, count: i64, nbytes: i64) -> None:
    backlog.count += count
    backlog.bytes += nbytes


@function
def remove(backlog: Backlog, count: i64, nbytes: i64) -> None:
    add(backlog, -count, -nbytes)
    note_change(backlog)
    if backlog.count < backlog.most_count and backlog.bytes < backlog.most_bytes:
        backlog.credit_count = 0


@function
def extend_credit(backlog: Backlog) -> None:
    """The work may be waiting for something that a blocked pusher has yet to do."""
    backlog.credit_count, backlog.credit_bytes = backlog.most_count, backlog.most_bytes
    note_change(backlog)


@function
def note_change(backlog: Backlog) -> None:
    backlog.changes.store(backlog.changes.load("relaxed") + 1, "relaxed")
