"""Prints the resident bytes that each queued operator adds, then how many of them did not run.

Arguments: "kernel" or "callable", and the number of operators.
"""

import os
import sys
from pathlib import Path

from weftline.engine import Engine, Var
from weftline.tools.bench.gate import gate
from weftline.tools.bench.kernels import empty


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def main(kind: str, operators: int) -> None:
    fn = empty.bind() if kind == "kernel" else lambda: None
    source, target = Var(), Var()
    reads, writes = [source], [target]
    # The first operators fill memory that start-up freed, which is resident already.
    uncounted = operators // 4
    with Engine(mode="threaded") as engine, gate(engine, writes):
        for _ in range(uncounted):
            engine.push(fn, reads, writes)
        before = resident_bytes()
        for _ in range(operators):
            engine.push(fn, reads, writes)
        growth = resident_bytes() - before
    print(growth / operators, 1 + uncounted + operators - target.version)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
