"""Runs Python with the given arguments on an instrumented core, and fails if there is a report.

First it runs the default workload on a core with a planted race, and fails unless that is reported.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.tsan import toolchain
from tests.tsan.building import build
from tests.tsan.planting import plant
from weftline.engine.core import sync

HERE = Path(__file__).parent
OUTPUT = HERE.parent.parent / "build" / "tsan"
WORKLOAD = ["-m", "tests.tsan.workload"]


class Run(NamedTuple):
    status: int
    used_the_core: bool
    reports: str


def run_sanitized(tools, folder, changes, arguments):
    core = folder / "core.so"
    build(tools.clang, core, changes)
    options = {
        "log_path": folder / "report",  # A file for each process, whatever becomes of its stderr.
        "external_symbolizer_path": tools.symbolizer,
        "exitcode": 0,  # A child's status stays what a test expects. The files decide.
        "die_after_fork": 0,
        "allocator_may_return_null": 1,  # So that a MemoryError stays one.
    }
    spelled = [f'{name}="{value}"' for name, value in options.items()]
    environment = os.environ | {
        "LD_PRELOAD": tools.runtime,
        "TSAN_OPTIONS": " ".join([os.environ.get("TSAN_OPTIONS", ""), *spelled]),
        "SANITIZED_CORE": str(core),
        "PYTHONPATH": os.pathsep.join([str(HERE / "startup"), os.environ.get("PYTHONPATH", "")]),
        "PYTHONMALLOC": "malloc",  # So that the sanitizer sees a Var being freed.
        "OPENBLAS_NUM_THREADS": "1",  # Its threads are not instrumented.
    }
    status = subprocess.run([sys.executable, *arguments], env=environment).returncode
    reports = "".join(path.read_text(errors="replace") for path in sorted(folder.glob("report.*")))
    return Run(status, core.with_suffix(".used").exists(), reports)


def empty_folder(name):
    folder = OUTPUT / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def races_in_the_core(run):
    return re.findall(r"^SUMMARY: ThreadSanitizer: data race \S*engine/core/.*", run.reports, re.M)


def main(arguments):
    try:
        tools = toolchain.find()
    except toolchain.MissingToolError as error:
        return f"make tsan: {error}"

    print("Planting a race: unlocking becomes a relaxed store.", flush=True)
    folder = empty_folder("planted")
    fault = plant(sync.release, '"release"', '"relaxed"', folder)
    planted = run_sanitized(tools, folder, fault, [*WORKLOAD, "--rounds", "1"])
    if not races_in_the_core(planted):
        return f"{planted.reports}make tsan: the planted race was not reported"
    print(
        f"It is reported, as {len(races_in_the_core(planted))} races. Now the real core.",
        flush=True,
    )

    folder = empty_folder("real")
    real = run_sanitized(tools, folder, {}, arguments or WORKLOAD)
    if real.reports:
        count = real.reports.count("SUMMARY: ThreadSanitizer")
        return f"{real.reports}make tsan: {count} reports, kept in {folder}"
    if real.status:
        return f"make tsan: no reports, but the command ended with status {real.status}"
    if not real.used_the_core:
        return "make tsan: the command never loaded the instrumented core"
    print("0 reports")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
