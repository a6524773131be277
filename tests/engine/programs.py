"""Random programs whose result depends on the order of every pair of conflicting operators.

Each operator hashes its number with the cells that it reads, notes that in its own slot of a trace,
and folds it into the cells that it writes.
"""

import random
from typing import NamedTuple

import numpy as np

from weftline import jit
from weftline.engine import Native, cpu, tuner
from weftline.jit.lowlevel import Library, Pointer, i32, i64

KINDS = ("callable", "kernel", "bound kernel", "parallel kernel", "native", "async")
_FACTOR, _MODULUS = 1_000_003, 2**31 - 1
_WIDTH = 8  # Iterations of the parallel kernel.
_MOST_VARIABLES = 3  # In each list.
_READS, _WRITES, _ROW = 4, 4 + _MOST_VARIABLES, 4 + 2 * _MOST_VARIABLES


class Step(NamedTuple):
    number: int
    reads: list[int]
    writes: list[int]
    kind: str
    options: dict
    fails: bool


def random_step(rng, number, variables, *, failures=0.0, always=0.0):
    def some():
        return rng.choices(range(variables), k=rng.choice([0, 1, 1, 1, 2, _MOST_VARIABLES]))

    options = {
        "name": str(number),
        "device": rng.choice([None, cpu(0), cpu(1), cpu(2)]),
        "lane": rng.choice(["compute", "compute", "compute", "copy", "priority"]),
        "priority": rng.choice([0, 0, rng.randint(-5, 5)]),
        "always": rng.random() < always,
    }
    return Step(number, some(), some(), rng.choice(KINDS), options, rng.random() < failures)


def random_program(seed, length, variables):
    rng = random.Random(seed)
    return [random_step(rng, number, variables) for number in range(length)]


def apply(step, cells, trace):
    """What a step does, in plain Python."""
    digest = step.number + 1
    for cell in step.reads:
        digest = (digest * _FACTOR + int(cells[cell])) % _MODULUS
    trace[step.number] += digest + 1
    if step.fails:
        raise ValueError(step.number)
    for cell in step.writes:
        cells[cell] = (int(cells[cell]) * _FACTOR + digest) % _MODULUS


@jit.function
def apply_row(row: Pointer[i64]) -> i32:
    """A row is the number, whether it fails, offsets to the cells and the trace, and both lists."""
    digest, cells, trace = row[0] + 1, row + row[2], row + row[3]
    for at in range(_READS, _WRITES):
        if row[at] >= 0:
            digest = (digest * _FACTOR + cells[row[at]]) % _MODULUS
    trace[row[0]] += digest + 1
    if row[1]:
        return 1
    for at in range(_WRITES, _ROW):
        if row[at] >= 0:
            cells[row[at]] = (cells[row[at]] * _FACTOR + digest) % _MODULUS
    return 0


_APPLY_ROW = Library([apply_row]).address(apply_row)


@jit.function
def apply_to_arrays(row, cells, trace):
    digest = row[0] + 1
    for at in range(_READS, _WRITES):
        if row[at] >= 0:
            digest = (digest * _FACTOR + cells[row[at]]) % _MODULUS
    trace[row[0]] += digest + 1
    if row[1]:
        raise ValueError("injected")
    for at in range(_WRITES, _ROW):
        if row[at] >= 0:
            cells[row[at]] = (cells[row[at]] * _FACTOR + digest) % _MODULUS


@jit.kernel
def serial_kernel(row, cells, trace):
    apply_to_arrays(row, cells, trace)


@jit.kernel
def parallel_kernel(row, cells, trace):
    for i in jit.prange(_WIDTH):  # The iteration with the work may fall to any helper.
        if i == row[0] % _WIDTH:
            apply_to_arrays(row, cells, trace)


class Machine:
    """Pushes steps to an engine, each as its own kind of operator."""

    def __init__(self, engine, variables, length):
        self._engine, self._variables = engine, variables
        self._memory = np.zeros(len(variables) + length + length * _ROW, np.int64)
        self.cells, self.trace, rows = np.split(
            self._memory, [len(variables), len(variables) + length]
        )
        self._rows = rows.reshape(length, _ROW)

    def push(self, step):
        lists = [[self._variables[at] for at in each] for each in (step.reads, step.writes)]
        options = {"infer": False, **step.options}
        if step.kind == "callable":
            self._engine.push(apply, *lists, args=(step, self.cells, self.trace), **options)
        elif step.kind == "async":
            self._engine.push_async(self._start, *lists, args=[step], **options)
        elif step.kind == "native":
            self._engine.push(Native(_APPLY_ROW, self._row(step).ctypes.data), *lists, **options)
        else:
            args = (self._row(step), self.cells, self.trace)
            if step.kind == "kernel":
                self._engine.push(serial_kernel, *lists, args=args, **options)
            elif step.kind == "bound kernel":
                self._engine.push(serial_kernel.bind(*args), *lists, **options)
            elif step.number % 3:
                with tuner.force("parallel"):
                    self._engine.push(parallel_kernel, *lists, args=args, **options)
            else:
                self._engine.push(parallel_kernel, *lists, args=args, **options)

    def _row(self, step):
        to_cells = -(len(self.cells) + len(self.trace) + step.number * _ROW)
        reads, writes = ((each + [-1] * _MOST_VARIABLES)[:_MOST_VARIABLES] for each in step[1:3])
        row = self._rows[step.number]
        row[:] = step.number, step.fails, to_cells, to_cells + len(self.cells), *reads, *writes
        return row

    def _start(self, done, step):
        self._engine.push(self._finish, args=(done, step), lane="copy")

    def _finish(self, done, step):
        try:
            apply(step, self.cells, self.trace)
        except ValueError as error:
            done(error)
        else:
            done()
