"""An engine's settings, from its arguments, the environment and the machine."""

import contextlib
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from weftline.engine.core.sync import FOREVER, SECOND

MODES = ("threaded", "naive", "shuffle")
TUNINGS = ("auto", "serial", "parallel")  # In the order of the core's numbers for them.
MAX_WORKERS = 4096
MAX_PENDING, MAX_PENDING_BYTES = 65536, 2**30
_SWITCH = ("0", "1", "false", "true", "no", "yes", "off", "on")
_LONGEST_TIMEOUT = 10**9  # Seconds. Anything longer would overflow the core's clock.

has_exited = False  # From then on nothing would finish the work of a new thread.


class Choices(NamedTuple):
    """What a caller asked for. For the first three, None leaves it to the environment."""

    mode: str | None = None
    workers: int | None = None
    check: bool | None = None
    max_pending: int | None = MAX_PENDING
    max_pending_bytes: int | None = MAX_PENDING_BYTES
    seed: int | None = None


class Options(NamedTuple):
    mode: str
    workers: int
    check: bool
    max_pending: int | None
    max_pending_bytes: int | None
    seed: int | None
    tuning: str
    cores: int
    thread_limit: int  # For one kernel.


def resolve(choices: Choices | None = None) -> Options:
    """Raises for a bad choice or a bad environment variable."""
    mode, workers, check, max_pending, max_pending_bytes, seed = choices or Choices()
    cores = usable_cores()
    if mode is None:
        mode = _choice_from_environment("WEFTLINE_MODE", MODES)
    mode = check_choice("mode", mode, MODES)
    if has_exited:
        mode = "naive"
    if workers is None:
        workers = _workers_from_environment() or cores
    if check is None:
        check = _SWITCH.index(_choice_from_environment("WEFTLINE_CHECK", _SWITCH)) % 2 == 1
    if not isinstance(check, int) or check not in (False, True):
        raise TypeError(f"check must be True or False, got {check!r}")
    if seed is None and mode == "shuffle":
        seed = int.from_bytes(os.urandom(4))
    return Options(
        mode=mode,
        workers=check_workers("workers", workers),
        check=bool(check),
        max_pending=_check_limit("max_pending", max_pending),
        max_pending_bytes=_check_limit("max_pending_bytes", max_pending_bytes),
        seed=None if seed is None else check_integer("seed", seed),
        tuning=_choice_from_environment("WEFTLINE_TUNER", TUNINGS),
        cores=cores,
        thread_limit=_openmp_limit(),
    )


def check_choice(name: str, value: object, choices: Sequence[str]) -> str:
    choice = value.strip().lower() if isinstance(value, str) else None
    if choice is None or choice not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return choice


def check_integer(name: str, value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    return operator.index(value)


def check_workers(name: str, value: int) -> int:
    if not 1 <= check_integer(name, value) <= MAX_WORKERS:
        raise ValueError(f"{name} must be from 1 to {MAX_WORKERS}, got {value!r}")
    return operator.index(value)


def _check_limit(name: str, value: int | None) -> int | None:
    if value is not None and check_integer(name, value) < 1:
        raise ValueError(f"{name} must be 1 or more, or None for no limit; got {value!r}")
    return None if value is None else operator.index(value)


def in_nanoseconds(timeout: float | None) -> int:
    if timeout is None:
        return FOREVER
    is_array = getattr(timeout, "ndim", 0) != 0  # As in `waitall(x)`, for `wait(x)`.
    if is_array or isinstance(timeout, str | bytes) or not hasattr(timeout, "__float__"):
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
