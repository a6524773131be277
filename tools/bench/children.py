"""Running a child process to its end."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
_TIMEOUT = 300


def output_of(*command: object, env: Mapping[str, str] | None = None) -> str:
    """What it printed. `env` adds to the environment."""
    words = [*map(str, command)]
    child = subprocess.run(
        words,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TIMEOUT,
    )
    if child.returncode != 0:
        raise ChildProcessError(
            f"{Path(words[0]).name} exited with status {child.returncode}: "
            f"{last_line(child.stderr)}"
        )
    return child.stdout


def run_program(name: str, *arguments: object, env: Mapping[str, str] | None = None) -> str:
    """Run a file of `programs/` in a fresh interpreter."""
    return output_of(sys.executable, "-P", PROGRAMS / f"{name}.py", *arguments, env=env)


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2] or "it gave no reason"
