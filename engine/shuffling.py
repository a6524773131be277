"""When the one worker of shuffle mode may start its next operator.

The core gives each operator a random priority. For a seed to decide the order, the set of ready
operators must not depend on timing, so they start only while a thread waits for some. A program
that waits in another way, on a queue say, would hang; so they also start once pushes have paused.
"""

from weftline.engine import crews, waiting
from weftline.engine.core.blocking import AHEAD_OF_ALL

_PAUSE = 0.25  # Seconds.


def await_turn(was_idle: bool | None) -> None:
    crew = crews.own_crew()
    assert isinstance(crew, crews.ShuffledCrew)
    crew.is_flushing &= not was_idle
    while not _may_start(crew):
        pushed = crew.scheduler.admission.sequence
        if not crew.waits_changed.wait(_PAUSE):
            crew.is_flushing = crew.scheduler.admission.sequence == pushed


def _may_start(crew: crews.ShuffledCrew) -> bool:
    waits = [*waiting.current]
    is_returning = any(wait.crew is crew and wait.has_ended for wait in waits)
    if crew.queue.best == AHEAD_OF_ALL or is_returning:  # An operator that waited goes on first.
        return bool(crew.queue.best == AHEAD_OF_ALL)
    if crew.is_flushing or crew.state.is_sealed:
        return True
    return any(
        wait.engine._address == crew.state.scheduler and wait.crew is not crew
        for wait in waits
        if not wait.has_ended
    )
