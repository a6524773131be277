"""What a search found, and how a violation reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from weftline.jit.errors import Location
from weftline.tools.explore.instrument import Place
from weftline.tools.explore.model import machine as m

_VERDICTS = {
    m.DEADLOCK: "deadlock: no thread can move, or only by a timeout",
    m.BROKEN_INVARIANT: "broken invariant",
    m.BAD_ACCESS: "access to memory that is freed, was never allocated, or is in a dead frame",
    m.BAD_CALL: "call through a pointer that is null or points to data",
    m.BAD_FREE: "free of memory that is not a live block",
    m.DOUBLE_UNPARK: "second unpark with no park in between",
    m.ENDLESS_STEP: "endless loop with no scheduling point",
    m.UNMODELLED_CALL: "call of a function that has no stand-in",
    m.TOO_LARGE: "the case has too many threads, allocations or steps for the model",
}
_STATUSES = {
    m.READY: "ready",
    m.CHOOSING: "ready",
    m.LOCKING: "wants a lock",
    m.PARKED: "parked",
    m.PARKED_FOR_A_TIME: "parked with a timeout",
    m.SPINNING: "spinning",
    m.AWAITING_QUIET: "waits for the others",
    m.ENDED: "ended",
}


def describe(where: Location) -> str:
    return f"{Path(where.filename).name}:{where.line} in {where.function}: {where.text.strip()}"


class Step(NamedTuple):
    """A thread at a scheduling point. In a schedule it runs from there to its next."""

    thread: str
    status: int
    place: Place | None
    answer: bool

    def line(self) -> str:
        if self.place is None:
            return "" if self.status == m.ENDED else "(start)"
        return describe(self.place.location)

    def choice(self) -> str:
        if self.status == m.CHOOSING:
            is_clock = "now()" in self.line()
            words = ("time is up", "time is left") if is_clock else ("false", "true")
            return f"  [{words[self.answer]}]"
        return "  [times out]" if self.answer else ""


class Violation(NamedTuple):
    verdict: int
    culprit: Step  # Of the thread that ran last.
    schedule: list[Step]
    preemptions: int
    threads: list[Step]

    @property
    def summary(self) -> str:
        place = self.culprit.place
        return _VERDICTS[self.verdict] + (f": {place.remark}" if place and place.remark else "")

    def __str__(self) -> str:
        return "\n".join(line.rstrip() for line in self._lines())

    def _lines(self) -> Iterator[str]:
        width = max(len(thread.thread) for thread in self.threads)
        yield self.summary
        yield f"Schedule (preemptions: {self.preemptions}):"
        for step in self.schedule:
            yield f"  {step.thread:{width}}  {step.line()}{step.choice()}"
        yield "Where that leaves each thread:"
        for thread in self.threads:
            failed = self.verdict != m.DEADLOCK and thread == self.culprit
            status = "FAILS" if failed else _STATUSES[thread.status]
            yield f"  {thread.thread:{width}}  {status}  {thread.line()}"


class Outcome(NamedTuple):
    states: int
    schedules: int  # Followed to the end of the case, or into a state that was explored before.
    endings: int  # The first kind.
    seconds: float
    was_cut_short: bool  # By the limit on states.
    reached: dict[Location, bool]  # Whether any schedule ran each statement that was compiled.
    violation: Violation | None

    @property
    def passed(self) -> bool:
        """A case that never reaches its end has skipped its final checks."""
        return self.violation is None and not self.was_cut_short and self.endings > 0
