"""From a violation to a small case that shows it, when neither need happen on every run."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

from weftline.tools.stress import reducer
from weftline.tools.stress.scenarios import Case
from weftline.tools.stress.supervisor import Supervisor, Verdict

_HASTY_PATIENCE = 0.25  # Seconds. A hang that is found with this is confirmed with the full one.
_SIGHTINGS = 3  # One may be luck, which whoever runs the printed script would not have.
_MOST_TRIES = 200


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
    """The smallest case found in about `seconds` that goes wrong alike, and not much less often."""
    deadline, kind = time.monotonic() + seconds, found.verdict.kind
    hasty = min(patience, _HASTY_PATIENCE) if kind == "hang" else patience
    latest, findings = found.verdict, [found]

    def runs_to_show(case: Case, tries: int) -> int:
        """How many it took to go wrong often enough, given `tries` for each time. Or else 0."""
        nonlocal latest
        runs, seen = 0, list[Verdict]()
        while len(seen) < _SIGHTINGS:
            if runs == tries * (len(seen) + 1) or (seen and seen[0].kind != kind):
                return 0
            if time.monotonic() > deadline:
                raise _OutOfTime
            runs += 1
            if (verdict := supervisor.run(case, hasty)).kind:
                seen.append(verdict)
        latest = seen[0]
        return runs

    with contextlib.suppress(_OutOfTime):
        # The first case sets this for all, or each step could lead to a rarer one than the last.
        if tries := min(runs_to_show(found.case, _MOST_TRIES), _MOST_TRIES):
            for case in reducer.reduce(found.case, lambda case: runs_to_show(case, tries) > 0):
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
