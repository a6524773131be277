"""Pool memory that other libraries hold through DLPack, so that it is known if it comes back.

The engine finds NumPy's aliases by address, but an array from a pool has a plain Var, which no
address leads to. Inside an operator nothing is noted or looked up: the memory is the operator's
there, and work that it pushed on the array's own Var would queue behind the operator itself.
"""

from __future__ import annotations

import bisect
import dataclasses
import os
import weakref
from typing import Any

import numpy as np

from weftline import engine
from weftline.jit.locks import RLock


@dataclasses.dataclass
class Loan:
    """A block of a pool, as far as it has been exported. It lasts while an export holds it."""

    var: engine.Var
    end: int


class Returned(np.ndarray[Any, Any]):
    """It stands for the lender's variable as well as for those that NumPy's aliases share."""

    lender: engine.Var

    @property
    def __engine_var__(self) -> tuple[engine.Var, ...]:
        return self.lender, *engine.vars_of(self.view(np.ndarray))


_lock = RLock()  # It guards the next two.
_by_start: weakref.WeakValueDictionary[int, Loan] = weakref.WeakValueDictionary()
_starts: list[int] = []  # Sorted. Those of ended loans stay until they are in the way.
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def lend(var: engine.Var, start: int, end: int) -> Loan | None:
    """`start` is the address of the block."""
    if engine.current_worker() is not None:
        return None
    with _lock:
        loan = _by_start.get(start)
        if loan is None or loan.var is not var:
            if len(_starts) > 2 * len(_by_start):
                _starts[:] = sorted(_by_start)
            loan = _by_start[start] = Loan(var, end)
            bisect.insort(_starts, start)
        loan.end = max(loan.end, end)
        return loan


def holder_for(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """What carries the variables of an NDArray that shares this one's memory."""
    if not _by_start or not array.size or engine.current_worker() is not None:
        return array
    loan = _loan_at(array.ctypes.data)
    if loan is None:
        return array
    returned = array.view(Returned)
    returned.lender = loan.var
    return returned


def _loan_at(address: int) -> Loan | None:
    with _lock:
        for position in reversed(range(bisect.bisect_right(_starts, address))):
            if (loan := _by_start.get(_starts[position])) is not None:
                return loan if address < loan.end else None
            del _starts[position]
    return None
