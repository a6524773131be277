"""Runs a script in a process of its own, for tests that could crash or hang the interpreter."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path


def run_script(source, *, env=None, status=0, timeout=60, prelude=""):
    """`env` adds to the environment; a value of None removes that variable."""
    environment = {
        name: value for name, value in (os.environ | (env or {})).items() if value is not None
    }
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(prelude + textwrap.dedent(source))
        child = subprocess.run(
            [sys.executable, script],
            env=environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    assert child.returncode == status, (
        f"exit status {child.returncode}\n{child.stdout}\n{child.stderr}"
    )
    return child
