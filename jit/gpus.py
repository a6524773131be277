"""How a kernel runs on a GPU, and what it needs from whoever runs it.

Each outermost `prange` becomes a PTX entry. Its threads take the iterations in turn, and never wait
for one another. The rest is code for the host, which launches those entries through a `Gpu`. A
kernel of arrays that has no `prange` is one entry, run by one thread.

An entry's parameters are each a word: a report, room for results, the count of iterations, and
then whatever the loop captures.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias

import numpy as np

from weftline.jit import backend, cache, memory
from weftline.jit.abi import Context, Entry, Fault
from weftline.jit.layout import sizeof
from weftline.jit.vocabulary import Atomic, Pointer, Struct, i32, i64, u8

ARCHITECTURES = ("sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90")
PROGRAM = "gpu.program"  # The symbol of the host code's pointer to its `Program`.

BLOCK = 256  # Threads.
REDUCING_THREADS = 128 * BLOCK  # At most. Their results are folded on the host, in order.
MOST_PARAMETERS = 512

# A report has a word for each two bytes of a `Fault`, with the iteration in the bits above them.
# All are ones at first, and each failing thread takes the minimum. So the earliest iteration wins
# every word, without a lock.
REPORT_WORDS, REPORT_SHIFT = sizeof(Fault) // 2, 16

Bytes: TypeAlias = Pointer[u8]
Follower: TypeAlias = Callable[[object], None]


class Launch(Struct):
    number: i64  # These two are the entry's.
    name: Bytes
    parameters: Pointer[i64]  # The first two are left for the runner to fill in.
    parameter_count: i64
    threads: i64
    may_fail: bool  # If so the runner awaits it, and gives 1 with the fault in the context.
    result_words: i64  # If there are any the runner awaits it too,
    results: Pointer[i64]  # and points this at a copy, which lasts until its next call.


class Gpu(Struct):
    """One card. The functions that give a status work on the stream of the running operator.

    After one has failed the rest do nothing, and the operator fails whether or not it says so.
    """

    launch: Callable[[Program, Launch, Context], i32]
    upload: Callable[[Gpu, Bytes, Bytes, i64], i32]  # To, from, and the count of bytes.
    download: Callable[[Gpu, Bytes, Bytes, i64], i32]  # It returns when they have arrived.
    stream: Callable[[Gpu], object]  # For a library's calls. The operator lasts until those end.
    when_done: Callable[[Gpu, Follower, object], None]  # Once, unless it fails.

    # Any thread may call these.
    allocate: Callable[[Gpu, i64], Bytes | None]
    free: Callable[[Gpu, Bytes], None]
    catch_up: Callable[[Gpu], None]  # Wait for what has been launched, and its `when_done`.
    total_bytes: i64

    # A pool sets these, to be asked for its spares when a launch finds no memory.
    release_spares: Follower | None
    pool: object


class Program(Struct):
    """A kernel, for one card."""

    entry: Entry  # The host code.
    gpu: Gpu
    ptx: Bytes
    module: Atomic[object]  # These two are the runner's, and null at first.
    functions: Pointer[Atomic[object]]  # One for each entry.


class Card(Protocol):
    """The Python side of a `Gpu`."""

    address: int
    architecture: str
    device: Any  # What it is to the runner.
    name: str

    def discard(self, program: Any) -> None:
        """Its kernel is gone. This is called from a finalizer."""

    def unload_discarded(self) -> None:
        """This is called as another kernel is compiled."""


cards: list[Card] = []  # In the order in which they came into use.


class DeviceArrayState(Struct):
    view: object  # Borrowed: a NumPy array, whose data pointer only the card can follow.
    card: i64  # From 1, its place in `cards`.


class DeviceArray(memory.carrier(DeviceArrayState)):  # type: ignore[misc]
    """An array in a card's memory, as a kernel takes it and a callable gets it."""

    __module__ = "weftline.jit"
    __slots__ = ("_card", "_view")
    _view: np.ndarray[Any, Any]

    def __init__(self, view: np.ndarray[Any, Any], card: Card) -> None:
        if hasattr(self, "_view"):
            raise TypeError("a DeviceArray cannot be initialised twice")
        self._view, self._card = view, card
        state = memory.payload(DeviceArrayState, self)
        state.view, state.card = id(view), cards.index(card) + 1

    @property
    def shape(self) -> Any:
        return self._view.shape

    @property
    def dtype(self) -> Any:
        return self._view.dtype

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        facts = self._view.__array_interface__
        return {x: facts[x] for x in ("shape", "strides", "typestr", "data")} | {"version": 3}

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"NumPy cannot reach memory on {self._card.device}")

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype} {self.shape} on {self._card.device}>"


class Grids(NamedTuple):
    """The part of a kernel that runs on the card."""

    text: str  # Unoptimised IR.
    count: int  # type: ignore[assignment]


def architecture_for(major: int, minor: int) -> str | None:
    """The latest that such a card runs. The driver compiles PTX for any later card."""
    return max((x for x in ARCHITECTURES if int(x[3:]) <= 10 * major + minor), default=None)


def ptx_for(text: str, architecture: str) -> bytes:
    def build() -> bytes:
        return backend.ptx_listing(text, architecture).assembly.encode()

    return cache.fetch(f"{architecture} {text}", build)
