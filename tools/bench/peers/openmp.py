"""OpenMP tasks from C: builds `tasks.c` and runs it. Its threads end with each run."""

import shutil
from pathlib import Path

from weftline.tools.bench.children import output_of
from weftline.tools.bench.harness import Entry, Missing, check


class OpenMP:
    def __init__(self, folder: Path, threads: int, versions: dict[str, str]) -> None:
        self._program, self._threads = folder / "tasks", threads
        self.missing: Missing | None = None
        compiler = shutil.which("gcc") or shutil.which("cc")
        if compiler is None:
            self.missing = Missing("neither gcc nor cc is on the PATH")
            return
        try:
            source = Path(__file__).with_name("tasks.c")
            output_of(compiler, "-O2", "-fopenmp", source, "-o", self._program)
            versions["c_compiler"] = output_of(compiler, "--version").partition("\n")[0]
        except OSError as error:
            self.missing = Missing(f"it could not be built ({error})")

    def run(self, graph: str, *numbers: int) -> tuple[float, int]:
        """Seconds, and the sum of the graph's cells modulo 2**64."""
        seconds, checksum = output_of(self._program, graph, self._threads, *numbers).split()
        return float(seconds), int(checksum)

    def chains(self, chains: int, tasks: int) -> Entry:
        tasks -= tasks % chains

        def take_round() -> float:
            seconds, count = self.run("chains", chains, tasks)
            check("tasks run", count, tasks)
            return seconds / tasks

        return self.missing or take_round
