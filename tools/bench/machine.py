"""The hardware, versions and settings that a set of figures belongs to."""

import contextlib
import datetime
import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

from weftline.tools.bench.rig import Rig

_PACKAGES = ("weftline", "numpy", "llvmlite", "numba", "numexpr", "dask", "torch")
_SETTINGS = (
    *("WEFTLINE_MODE", "WEFTLINE_WORKERS", "WEFTLINE_TUNER", "WEFTLINE_CHECK", "WEFTLINE_PROFILE"),
    *("OMP_NUM_THREADS", "OMP_WAIT_POLICY", "OMP_PROC_BIND", "GOMP_SPINCOUNT"),
    *("NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER", "MXNET_ENGINE_TYPE"),
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"),
)


def describe(rig: Rig) -> dict[str, Any]:
    versions = {name: _version(name) for name in _PACKAGES}
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "quick": rig.quick,
        "workers": rig.workers,
        "hardware": {
            "cpu": _cpu_name(),
            "logical_cores": os.cpu_count(),
            "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
            "platform": platform.platform(),
            "load_at_start": rig.load_at_start,
        },
        "versions": {"python": platform.python_version(), **versions, **rig.versions},
        "environment": {name: os.environ[name] for name in _SETTINGS if os.environ.get(name)},
    }


def _version(package: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return None


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
