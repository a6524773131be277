"""Profiling a program from its start to its exit, however that comes about."""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from weftline.engine import hooks
from weftline.profiler import files
from weftline.profiler.profiles import Profile

_VARIABLE = "WEFTLINE_PROFILE"
_OWNER = "_WEFTLINE_PROFILE_OWNER"  # Tells a child process that the file is taken.


def start_from_environment() -> None:
    given = os.environ[_VARIABLE].strip()
    pid, _, taken = os.environ.get(_OWNER, "").partition(" ")
    owner = int(pid) if taken == given and pid.isdecimal() else os.getpid()
    os.environ[_OWNER] = f"{owner} {given}"
    try:
        start([Path(given)], owner)
    except OSError as error:
        raise ValueError(f"{_VARIABLE} must name a file that can be written: {error}") from None


def start(paths: Sequence[Path], owner: int, *, prints_table: bool = False) -> None:
    """Each report's suffix says its kind. "{pid}" in a name stands for the process's number."""
    paths, profile = [each.absolute() for each in paths], Profile()

    def own(path: Path) -> Path:
        if "{pid}" in path.name:
            return path.with_name(path.name.replace("{pid}", str(os.getpid())))
        return files.of_this_process(path, owner)

    def report() -> None:
        profile.__exit__()
        profile._recording.patience = 0  # The engines have finished all that they can.
        if os.getpid() != owner and not profile.events:
            return
        lines = [profile.table()] if prints_table and os.getpid() == owner else []
        savers = {
            ".html": profile.save_html,
            ".htm": profile.save_html,
            ".csv": profile.save_memory,
        }
        for path in map(own, paths):
            try:
                savers.get(path.suffix.lower(), profile.save_trace)(path)
            except OSError as error:
                lines.append(f"weftline: could not write the profile: {error}")
            else:
                if prints_table:
                    lines.append(f"weftline: wrote {path}")
        with contextlib.suppress(OSError, ValueError):  # It may be closed, so the files come first.
            for line in lines:
                print(line, file=sys.stderr)

    for path in paths:
        if path.suffix.lower() == ".py":
            raise PermissionError(f"a profile is not written to a Python file: {path}")
        files.checked(own(path))
    hooks.journal.at_exit.append(report)
    profile.__enter__()
