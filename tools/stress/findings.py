"""From a violation to a small case that shows it, when neither need happen on every run."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

from weftline.tools.stress import reducer
from weftline.tools.stress.scenarios import Case
from weftline.tools.stress.supervisor import Supervisor, Verdict

_HASTY_PATIENCE = 0.25  # Seconds. A hang that is found with this is confirmed with the full one.
_FEWEST_TRIES, _MOST_TRIES = 3, 200


class Finding(NamedTuple):
    case: Case
    verdict: Verdict


class _OutOfTime(Exception):
    pass


def shrink(
    found: Finding,
    supervisor: Supervisor,
    patience: float,
    seconds: float,
    on_progress: Callable[[Case], None] = lambda case: None,
) -> Finding:
    """The smallest case that was seen to give the same kind of verdict within about `seconds`."""
    deadline, kind = time.monotonic() + seconds, found.verdict.kind
    hasty = min(patience, _HASTY_PATIENCE) if kind == "hang" else patience
    tries, latest, findings = _MOST_TRIES, found.verdict, [found]

    def shows(case: Case) -> bool:
        """The more tries the last success took, the more the next candidate gets."""
        nonlocal tries, latest
        for tried in range(1, tries + 1):
            if time.monotonic() > deadline:
                raise _OutOfTime
            verdict = supervisor.run(case, hasty)
            if verdict.kind:
                if verdict.kind == kind:
                    tries, latest = min(_MOST_TRIES, _FEWEST_TRIES * tried), verdict
                return verdict.kind == kind
        return False

    with contextlib.suppress(_OutOfTime):
        if shows(found.case):
            for case in reducer.reduce(found.case, shows):
                findings.append(Finding(case, latest))
                on_progress(case)
    if hasty == patience:
        return findings[-1]

    while len(findings) > 1:  # A slow moment may have passed for a hang.
        case = findings[-1].case
        for _ in range(_MOST_TRIES):
            if (verdict := supervisor.run(case, patience)).kind:
                return Finding(case, verdict)
        del findings[(len(findings) + 1) // 2 :]
    return found
