"""Replayed operators, which get their memory and give it back a bundle at a time.

A bundle is one block of the arena, and a copy of an original that a graph's plan holds. What a
reclaimer needs to know of a member that simply succeeded is in that original too. So as a worker
retires such members in a row, each takes the place of the last on the stack, and stands for it. The
reclaimer then fetches one operator from the worker's core, and not all of them.

Only the memory waits for the last member. References, counts and the backlog do not.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import arena
from weftline.engine.core.state import (
    COMPLETED,
    FINISHED,
    FOREIGN,
    LARGEST_POOLED,
    SIZE_STEP,
    Arena,
    Operator,
    Request,
    Retired,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import (
    Inline,
    Pointer,
    Struct,
    i32,
    i64,
    leading_zeros,
    prefetch,
    sizeof,
    u8,
)

# Unless it has one member. An operator that is held up keeps no more than this from being reused.
MOST_BYTES = LARGEST_POOLED
assert MOST_BYTES // SIZE_STEP <= 64, "a set of places has to fit in a word"


class Bundle(Struct, align=SIZE_STEP):
    """Its members lie right after it, end to end. The admission lock guards what changes."""

    cover: Inline[Operator]  # FINISHED and of this struct's size, so a tour of the arena goes on.
    size: i64  # In bytes, with its members.
    members: i64  # Those that have not been reclaimed.
    original: Bundle  # Constant. The `arguments` of each member that runs natively keep it alive.
    latest: Bundle  # An original's copy in the replay that is being admitted.


@function
def of(operator: Operator) -> Bundle:
    return cast(Bundle, cast(Pointer[u8], operator) + -SIZE_STEP * i64(operator.place))


@function
def member(bundle: Bundle, place: i64) -> Operator:
    return cast(Operator, cast(Pointer[u8], bundle) + SIZE_STEP * place)


@function
def follows(operator: Operator, other: Operator | None) -> bool:
    """Whether the other, which may be gone, lies before it in the same bundle."""
    return cast(i64, of(operator)) < cast(i64, other) < cast(i64, operator)


@function
def prefetch_header(operator: Operator) -> None:
    prefetch(of(operator).cover.stage)
    prefetch(cast(Pointer[u8], of(operator)) + sizeof(Operator))


@function
def reserve(memory: Arena, original: Bundle) -> bool:
    """Find room for its `latest`, which has no members yet."""
    block = arena.allocate(memory, original.size)
    if block is not None:
        py.memcpy(block, original, sizeof(Bundle))
        original.latest = cast(Bundle, block)
    return block is not None


@function
def copy_of(original: Operator) -> Operator:
    return member(of(original).latest, original.place)


@function
def copy_of_request(original: Request) -> Request:
    distance = cast(i64, copy_of(original.operator)) - cast(i64, original.operator)
    return cast(Request, cast(Pointer[u8], original) + distance)


@function
def give_back(memory: Arena, bundle: Bundle) -> None:
    bundle.cover.size = i32(bundle.size)
    arena.give_back(memory, bundle.cover)


@function
def replace_top(retired: Retired, operator: Operator) -> bool:
    """Retire a member in the place of an earlier one, if that is on top. Gives whether it did.

    Until this member is reclaimed the other's memory is not reused, so it is safe to look at. And
    it is retired only once, so if it is still on top, it has been there all along.
    """
    operator.ticket = 0  # From here on it is `replaced_by`, whatever a heap left in it.
    earlier = retired.top.load("acquire")
    if earlier is None or not follows(operator, earlier):
        return False
    if earlier.stage.load("acquire") != FINISHED or not is_routine(earlier):
        return False
    if not is_routine(operator):
        return False
    operator.next, operator.other = earlier.next, earlier.other
    if not retired.top.compare_exchange(earlier, operator, "acq_rel"):
        return False
    # A reclaimer reads these only once the operator is FINISHED.
    operator.ticket = earlier.ticket | 1 << i64(earlier.place)
    operator.nbytes += earlier.nbytes
    return True


@function
def is_routine(operator: Operator) -> bool:
    """Whether it has succeeded, and holds just its original's origin and `arguments`."""
    return operator.kind < FOREIGN and operator.outcome == COMPLETED and operator.probe is None


@function
def replaced_by(operator: Operator) -> i64:
    """The places of those that a retired operator stands for, as a set of bits."""
    return 0 if operator.place == 0 else operator.ticket


@function
def take_original(operator: Operator, places: i64) -> tuple[Operator, i64]:
    """The original of one of those, and the rest of the set."""
    place = 63 - leading_zeros(places)
    return member(of(operator).original, place), places ^ 1 << place


@function
def leave(memory: Arena, operator: Operator) -> i64:
    """Count a reclaimed member out, with those that it stands for. Gives the number of those."""
    bundle, places, others = of(operator), replaced_by(operator), 0
    while places != 0:
        places, others = places & places - 1, others + 1
    bundle.members -= 1 + others
    if bundle.members == 0:
        give_back(memory, bundle)
    return others
