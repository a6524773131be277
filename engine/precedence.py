"""Which of a sequence of operators must end before which."""

from collections.abc import Iterable, Iterator, Mapping

from weftline.engine.core.state import WRITES
from weftline.engine.variables import Var


def direct_predecessors(requests: Iterable[Mapping[Var, int]]) -> Iterator[dict[int, Var]]:
    """For each operator's modes by variable, the positions of those just ahead of it, and where."""
    writer: dict[Var, int] = {}
    readers: dict[Var, list[int]] = {}
    for position, modes in enumerate(requests):
        ahead: dict[int, Var] = {}
        for var, mode in modes.items():
            earlier = [writer[var]] if var in writer else []
            if mode & WRITES:
                earlier, writer[var] = readers.pop(var, earlier), position
            else:
                readers.setdefault(var, []).append(position)
            for each in earlier:
                ahead.setdefault(each, var)
        yield ahead


def in_strands(predecessors: Iterable[Iterable[int]]) -> list[int]:
    """All positions, grouped into the chains that a worker would run one after another."""
    strands: list[list[int]] = []
    ending_at: dict[int, list[int]] = {}
    for position, ahead in enumerate(predecessors):
        strand = ending_at.pop(max(ahead, default=-1), [])
        if not strand:
            strands.append(strand)
        strand.append(position)
        ending_at[position] = strand
    return [position for strand in strands for position in strand]
