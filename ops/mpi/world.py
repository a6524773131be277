"""`World`: this rank's connection to the others, and the roll call that precedes all traffic.

MPI hangs, or mixes unrelated bytes, unless every rank makes the same call. So before any data moves
each rank tells all others what it is about to do, or why it cannot. All get the same answers, so
they all go on or all fail, and are in step for the next roll call either way.
"""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np

from weftline.engine import EngineError
from weftline.ops.exchange import NumPyArray

UNABLE, LEAVING = "unable", "leaving"  # Any other answer describes a collective.

_ANSWER = np.dtype("S320")  # It has room for a shape of 64 axes.
_LONGEST_NAP = 0.005  # Seconds.
_NAP_SHARE = 1 / 8  # Of the time waited so far, which bounds what napping adds to a wait.
_MOST_LISTED = 8


class World:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self.mpi = _started_mpi()
        self.rank: int = self.mpi.COMM_WORLD.Get_rank()
        self.size: int = self.mpi.COMM_WORLD.Get_size()
        self._communicator: Any = None
        self._opening: Any = None
        self._unfinished: object = None  # A request, and the buffers that MPI may yet write.
        self._departure: str | None = None

    def open(self) -> None:
        """Ask for a communicator that the program's own messages cannot disturb.

        This is a collective of COMM_WORLD, so it belongs on the program's thread. It does not wait.
        """
        if self._communicator is None:
            self._communicator, self._opening = self.mpi.COMM_WORLD.Idup()

    def agree(self, intent: str) -> None:
        """Wait for all ranks, and raise unless they have the same intent."""
        answers = self.answer(intent)
        if self._departure is not None:
            raise EngineError(f"{intent} needs every rank, and {self._departure}")
        if UNABLE in answers:
            raise EngineError(
                f"{intent} had no input on {_ranks(answers, UNABLE)}, "
                "where earlier work failed or was cancelled"
            )
        if len(set(answers)) > 1:
            calls = (f"{_ranks(answers, each)} called {each}" for each in dict.fromkeys(answers))
            raise EngineError(f"the ranks disagree: {'; '.join(calls)}")

    def answer(self, own: str) -> list[str]:
        """One roll call. Gives each rank's answer, or none if a rank has left."""
        if self._departure is not None:
            return []
        if self._unfinished is not None:
            raise EngineError("an earlier collective was interrupted, so the ranks are out of step")
        sent, received = np.array([own], _ANSWER), np.empty(self.size, _ANSWER)
        self._unfinished = held = [sent, received]
        _wait_for(self._opening)
        request = self._communicator.Iallgather([sent, self.mpi.BYTE], [received, self.mpi.BYTE])
        held.append(request)
        _wait_for(request)
        answers = [each.decode() for each in received]
        if LEAVING in answers:
            self._departure = f"the program has ended on {_ranks(answers, LEAVING)}"
        self._unfinished = None
        return answers

    def leave(self) -> None:
        """Make the others' later collectives fail, which would otherwise wait for ever."""
        if self._unfinished is not None:
            print("weftline: aborting the job, since a collective was interrupted", file=sys.stderr)
            self.mpi.COMM_WORLD.Abort(1)  # No other word can reach them.
        self.answer(LEAVING)

    # These follow `agree`. All ranks have arrived, so blocking spins only while data moves.

    def add_up(self, data: NumPyArray) -> None:
        operation = self.mpi.LOR if data.dtype == np.bool_ else self.mpi.SUM
        self._communicator.Allreduce(self.mpi.IN_PLACE, data, operation)

    def spread(self, data: NumPyArray, root: int) -> None:
        self._communicator.Bcast(data, root)


def _started_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The latter if it finds no MPI library.
        raise ImportError(
            "ops.mpi needs mpi4py and an MPI library: pip install 'weftline[mpi]', "
            "and pip install mpich if this machine has no MPI"
        ) from error
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise EngineError("ops.mpi can be used only between MPI.Init_thread and MPI.Finalize")
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise EngineError(
            "ops.mpi calls MPI from a worker, and MPI was started for one thread only; "
            "leave mpi4py.rc.thread_level at 'multiple'"
        )
    return MPI


def _wait_for(request: Any) -> None:
    """MPI's own wait would spin on a core for as long as another rank is late."""
    start = time.monotonic()
    while not request.Test():
        time.sleep(min((time.monotonic() - start) * _NAP_SHARE, _LONGEST_NAP))


def _ranks(answers: list[str], wanted: str) -> str:
    found = [str(rank) for rank, answer in enumerate(answers) if answer == wanted]
    listed = ", ".join(found[:_MOST_LISTED] + ["..."] * (len(found) > _MOST_LISTED))
    return f"rank {listed}" if len(found) == 1 else f"ranks {listed}"
