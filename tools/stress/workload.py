"""What every operator does, as machine code, and the memory that it does it in.

An operator enters its variables, updates them and leaves. Entering counts it into each variable
with one atomic step, so a writer that is not alone is caught in the act, in a kernel as in Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, cast

import numpy as np

from weftline import jit
from weftline.jit.lowlevel import (
    Atomic,
    Inline,
    Length,
    Library,
    Pointer,
    Struct,
    extern,
    i32,
    i64,
    u32,
)
from weftline.tools.stress.history import FACTOR, MODULUS, Trace, Violation, expect
from weftline.tools.stress.language import MOST_VARIABLES, Push

_WRITER = 2**32  # What a writer adds to a cell's occupants. A reader adds 1.
_ITERATIONS = 24


class Cell(Struct):
    """The data that a variable stands for."""

    occupants: Atomic[i64]
    value: i64
    writes: i64


class Use(Struct):
    cell: Cell
    is_read: i64
    weight: i64
    seen: i64


class Task(Struct):
    """One operator. Several runs of it may overlap, if it writes nothing."""

    number: i64
    fails: i64
    lingers: i64
    use_count: i64
    runs: Atomic[i64]
    digests: Atomic[i64]
    iterations: Atomic[i64]
    clash: Atomic[i64]  # The address of a cell in which it met another operator.
    uses: Annotated[Pointer[Inline[Use]], Length(MOST_VARIABLES)]


# The same layouts, as columns of int64.
_VALUE, _CELL_WIDTH = 1, 3
_RUNS, _DIGESTS, _ITERATED, _CLASH, _USES = range(4, 9)
_SEEN, _USE_WIDTH = 3, 4
_TASK_WIDTH = _USES + MOST_VARIABLES * _USE_WIDTH


@extern
def usleep(microseconds: u32) -> i32: ...  # type: ignore[empty-body]


@jit.function
def enter(task: Task) -> None:
    for position in range(task.use_count):
        use = task.uses[position]
        others = use.cell.occupants.fetch_add(use.weight, "relaxed")
        if others >= _WRITER or (others != 0 and use.weight == _WRITER):
            task.clash.store(cast(i64, use.cell), "relaxed")


@jit.function
def update(task: Task, extra: i64) -> i64:
    if task.lingers:
        usleep(u32(task.lingers))
    return fold(task, extra)


@jit.function
def fold(task: Task, extra: i64) -> i64:
    digest = (task.number + 1 + extra) % MODULUS
    for position in range(task.use_count):
        use = task.uses[position]
        use.seen = use.cell.writes
        if use.is_read:
            digest = (digest * FACTOR + use.cell.value) % MODULUS
    for position in range(task.use_count):
        use = task.uses[position]
        if use.weight == _WRITER:
            use.cell.value = (use.cell.value * FACTOR + digest) % MODULUS
            use.cell.writes += 1
    task.digests.fetch_add(digest, "relaxed")
    return digest


@jit.function
def leave(task: Task) -> None:
    for position in range(task.use_count):
        use = task.uses[position]
        use.cell.occupants.fetch_add(-use.weight, "relaxed")
    task.runs.fetch_add(1, "relaxed")


@jit.function
def finish(task: Task, extra: i64) -> i64:
    digest = update(task, extra)
    leave(task)
    return digest


@jit.function
def native(task: Task) -> i32:
    enter(task)
    finish(task, 0)
    return i32(task.fails)


@jit.kernel
def serial_kernel(address: int) -> int:
    task = cast(Task, address)
    enter(task)
    digest = finish(task, 0)
    if task.fails:
        raise ValueError("injected")
    return digest


@jit.kernel
def parallel_kernel(address: int) -> None:
    enter(cast(Task, address))
    for i in jit.prange(_ITERATIONS):
        task = cast(Task, address)
        task.iterations.fetch_add(1 << i, "relaxed")
        if i == task.number % _ITERATIONS:  # So the update may fall to any helper.
            update(task, 0)
    leave(cast(Task, address))
    if cast(Task, address).fails:
        raise ValueError("injected")


_library = Library([enter, finish, native])
NATIVE = _library.address(native)
enter_task = _library.callable(enter)
finish_task = _library.callable(finish)
finish_task_without_gil = _library.callable(finish, release_gil=True)

# Compiled now, so that no round is mistaken for a hang and no child process compiles them again.
serial_kernel.bind(0)
parallel_kernel.bind(0)


class Memory:
    """A cell for each variable and a task for each operator. It must outlive their runs."""

    def __init__(self, operators: Sequence[Push], variables: Sequence[int]) -> None:
        self._operators = operators
        self._cells = np.zeros((len(variables), _CELL_WIDTH), np.int64)
        self._cell_rows = {variable: row for row, variable in enumerate(variables)}
        self._cell_addresses = dict(zip(variables, _row_addresses(self._cells), strict=True))
        self._tasks = np.zeros((len(operators), _TASK_WIDTH), np.int64)
        for row, operator in enumerate(operators):
            fields = self._fields(operator)
            self._tasks[row, : len(fields)] = fields
        numbers = (operator.number for operator in operators)
        self.addresses = dict(zip(numbers, _row_addresses(self._tasks), strict=True))

    def value(self, variable: int) -> int:
        return int(self._cells[self._cell_rows[variable], _VALUE])

    def runs(self) -> list[int]:
        return cast(list[int], self._tasks[:, _RUNS].tolist())

    def traces(self) -> dict[int, Trace]:
        """Raises what the live checks have found."""
        traces = {}
        for row, (operator, task) in enumerate(
            zip(self._operators, self._tasks.tolist(), strict=True)
        ):
            if task[_CLASH]:
                variable = next(v for v, at in self._cell_addresses.items() if at == task[_CLASH])
                raise Violation(
                    f"a writer was not alone: operator {operator.number} met another operator "
                    f"in variable {variable}"
                )
            if operator.kind == "parallel kernel":
                what = f"the iterations of operator {operator.number}, as bits"
                expect(what, task[_ITERATED], task[_RUNS] * (2**_ITERATIONS - 1))
            seen = zip(_used_by(operator), task[_USES + _SEEN :: _USE_WIDTH], strict=False)
            traces[operator.number] = Trace(row, task[_RUNS], task[_DIGESTS], dict(seen))
        return traces

    def _fields(self, operator: Push) -> list[int]:
        used = _used_by(operator)
        fields = [operator.number, operator.fails, operator.lingers, len(used), 0, 0, 0, 0]
        for variable in used:
            weight = _WRITER if variable in operator.writes else 1
            fields += self._cell_addresses[variable], variable in operator.reads, weight, 0
        return fields


def _used_by(operator: Push) -> list[int]:
    return sorted({*operator.reads, *operator.writes})


def _row_addresses(matrix: np.ndarray) -> range:
    start, step = matrix.ctypes.data, matrix.shape[1] * matrix.itemsize
    return range(start, start + len(matrix) * step, step)
