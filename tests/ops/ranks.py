"""Runs Python under `mpiexec`, with all ranks on this machine."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")

needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpi4py and mpiexec"
)


def run_ranks(count, *arguments, succeeds=True, timeout=90):
    """A `count` of None runs it without `mpiexec`."""
    launcher = [] if count is None else [MPIEXEC, "-n", str(count)]
    environment = os.environ | {"MPIEXEC_TIMEOUT": str(timeout)}  # It then ends its ranks.
    job = subprocess.run(
        [*launcher, sys.executable, *arguments],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout + 10,
    )
    assert (job.returncode == 0) == succeeds, f"{job.returncode}\n{job.stdout}\n{job.stderr}"
    return job
