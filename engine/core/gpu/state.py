"""A card, its streams, and the operators that are in flight on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from weftline.engine.core.gpu.driver import Address, Driver, Handle, Text
from weftline.engine.core.state import CACHE_LINE, Operator
from weftline.jit.gpus import Bytes, Gpu
from weftline.jit.lowlevel import Atomic, Inline, Length, Pointer, Struct, i32, i64

# Stream.lander
AWAKE, PARKED, DISMISSED = range(3)


class Card(Gpu):
    driver: Driver
    context: Handle
    stream_key: object  # Thread-local: its Stream on this card.
    loading: object  # A CPython lock, held while a module is loaded.
    is_inherited: bool  # From the parent of this process, so the driver must not be called.
    in_flight: Atomic[i64]


class Sequel(Struct):
    """What `when_done` was given."""

    function: Callable[[object], None] | None
    argument: object


class Flight(Struct):
    """It belongs to its stream for good, and so does its event."""

    next: Flight | None
    stream: Stream
    event: Handle  # Recorded after the operator's work.
    operator: Operator
    sequel: Inline[Sequel]


class Stage(Struct):
    """A pinned buffer, through which copies pass."""

    memory: Bytes | None
    event: Handle  # Recorded after the last copy that used it.


class Stream(Struct, align=CACHE_LINE):
    """All but its atomics are private to its thread."""

    card: Card
    handle: Handle  # Null until it is needed.
    has_lander: bool

    # Of the operator that is running.
    is_busy: bool  # It has yet to await what is on the stream.
    status: i32  # Of the first call that failed,
    failed_call: Text  # and its name.
    sequel: Inline[Sequel]

    # These are made on first need, and kept.
    report: Address
    is_report_clear: bool
    results: Address
    copy_of_results: Pointer[i64]
    room_for_results: i64  # In words.
    stages: Annotated[Pointer[Inline[Stage]], Length(2)]
    turn: i64  # Chooses the next stage.
    own_spares: Flight | None

    departed: Atomic[Flight | None]  # For the lander, latest first,
    spares: Atomic[Flight | None]  # and back from it.
    lander: Atomic[i32]
    parker: object
