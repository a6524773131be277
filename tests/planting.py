"""Plants a fault in a temporary copy of the engine, to show that a check can find it."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent


class Fault(NamedTuple):
    """In this file of `engine/`, the one place that reads `right` becomes `wrong`."""

    file: str
    right: str
    wrong: str


# A worker that is about to sleep does not look at its queue one last time.
LOST_WAKE_UP = Fault(
    "core/parking.py",
    "found, dismissed = has_work(queue), ",
    "found, dismissed = False, ",
)

# The first reader to end lets a writer in, though other readers are still at work. They leave that
# writer its hold: two writers at once would corrupt the FIFO, and give a hang or a crash by chance.
WRITER_OVERTAKES_READER = Fault(
    "core/variables.py",
    "else variable.holders - 1",
    "else min(variable.holders, 0)",
)

# A skipped operator does not pass the poison on to what it writes.
DROPPED_POISON = Fault(
    "core/failures.py",
    "voided = mark_writes(operator, marks)",
    "voided = mark_writes(operator, None if operator.outcome == SKIPPED else marks)",
)


def plant(fault, folder):
    """Gives the environment in which a child process imports the faulty copy."""
    package = Path(folder, "weftline")
    shutil.copytree(ROOT / "engine", package / "engine", ignore=shutil.ignore_patterns("*.pyc"))
    path = package / "engine" / fault.file
    source = path.read_text()
    assert source.count(fault.right) == 1, f"{fault.file} no longer has one {fault.right!r}"
    path.write_text(source.replace(fault.right, fault.wrong))
    return os.environ | {"PYTHONPATH": str(folder)}
