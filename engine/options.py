"""An engine's settings, from its arguments, the environment and the machine."""

import contextlib
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from weftline.engine.core.sync import FOREVER, SECOND

MODES = ("threaded", "naive")
TUNINGS = ("auto", "serial", "parallel")  # In the order of the core's numbers for them.
MAX_WORKERS = 4096
_LONGEST_TIMEOUT = 10**9  # Seconds. Anything longer would overflow the core's clock.


class Options(NamedTuple):
    mode: str
    workers: int
    tuning: str
    cores: int
    thread_limit: int  # For one kernel.


def resolve(mode: str | None, workers: int | None) -> Options:
    """The environment decides what is None."""
    cores = usable_cores()
    return Options(
        mode=mode or _choice_from_environment("WEFTLINE_MODE", MODES),
        workers=workers or _workers_from_environment() or cores,
        tuning=_choice_from_environment("WEFTLINE_TUNER", TUNINGS),
        cores=cores,
        thread_limit=_openmp_limit(),
    )


def check_choice(name: str, value: object, choices: Sequence[str]) -> str:
    choice = value.strip().lower() if isinstance(value, str) else None
    if choice is None or choice not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return choice


def check_workers(name: str, value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not 1 <= operator.index(value) <= MAX_WORKERS:
        raise ValueError(f"{name} must be from 1 to {MAX_WORKERS}, got {value!r}")
    return operator.index(value)


def in_nanoseconds(timeout: float | None) -> int:
    if timeout is None:
        return FOREVER
    if isinstance(timeout, str | bytes) or not hasattr(timeout, "__float__"):
        raise TypeError(f"timeout must be a number of seconds or None, got {timeout!r}")
    if not timeout >= 0:
        raise ValueError(f"timeout must be 0 or more, got {timeout!r}")
    return int(float(min(timeout, _LONGEST_TIMEOUT)) * SECOND)


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _choice_from_environment(name: str, choices: Sequence[str]) -> str:
    return check_choice(name, _setting(name) or choices[0], choices)


def _workers_from_environment() -> int | None:
    name = "WEFTLINE_WORKERS"
    if not (text := _setting(name)):
        return None
    if not text.isdecimal():
        raise ValueError(f"{name} must be a whole number from 1 to {MAX_WORKERS}, got {text!r}")
    return check_workers(name, int(text))


def _openmp_limit() -> int:
    """The variable is not ours, so a value that we cannot read is no error."""
    outermost = _setting("OMP_NUM_THREADS").partition(",")[0].strip()
    return min(int(outermost) or MAX_WORKERS, MAX_WORKERS) if outermost.isdecimal() else MAX_WORKERS


def usable_cores(root: Path = Path("/")) -> int:
    """The lesser of the affinity mask and the container's CPU quota, and at least 1."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([allowed or 1, *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """Of this process's control group and of all above it, in either version of the interface."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level
            with contextlib.suppress(OSError, ValueError):  # No file, or "max".
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                if quota > 0:
                    yield quota // period
