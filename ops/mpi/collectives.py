"""`allreduce` and `broadcast`, each as two operators.

An operator that always runs cannot tell whether its array is poisoned. So an ordinary one goes
first, and only notes that it ran. The second then meets the other ranks, with or without an input.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from weftline import engine
from weftline.ops import contexts, exchange
from weftline.ops.autograd import calls
from weftline.ops.core.tasks import NOT_REPLAYED
from weftline.ops.exchange import NumPyArray
from weftline.ops.gpu import kernels
from weftline.ops.mpi import membership
from weftline.ops.mpi.world import UNABLE, World
from weftline.ops.ndarray import NDArray

Transfer = Callable[[World, NumPyArray], None]


def rank() -> int:
    """This process's number in the job, from 0."""
    return membership.world().rank


def size() -> int:
    """The number of ranks, which is 1 without `mpiexec`."""
    return membership.world().size


def allreduce(x: NDArray) -> NDArray:
    """Replace `x` with the sum of all ranks' `x`. Returns it at once."""
    _check("allreduce", x)
    return _push("allreduce", x, "", World.add_up)


def broadcast(x: NDArray, root: int = 0) -> NDArray:
    """Replace `x` with that of the rank `root`. Returns it at once."""
    _check("broadcast", x)
    if not 0 <= (root := operator.index(root)) < size():
        raise ValueError(f"broadcast: root must be a rank from 0 to {size() - 1}, got {root}")
    return _push("broadcast", x, f", root={root}", functools.partial(World.spread, root=root))


def _check(name: str, x: NDArray) -> None:
    if not isinstance(x, NDArray):
        raise TypeError(
            f"{name} changes an NDArray in place, got {type(x).__name__}; "
            "ops.from_numpy shares a NumPy array's memory"
        )
    if contexts.tracing.get() is not None:
        raise engine.EngineError(
            f"{name} cannot be traced, since a graph drops and reorders its nodes; "
            "call it outside the compiled function"
        )
    if x._layout.is_on_gpu:
        kernels.refuse(name)
    if not x._layout.is_writable:
        raise ValueError(f"{name} changes its array in place, and this one is read-only")
    if x._lacks_replay():
        raise engine.EngineError(NOT_REPLAYED)


def _push(name: str, x: NDArray, options: str, transfer: Transfer) -> NDArray:
    intent = f"{name}({x._layout}{options})"
    collective = _Collective(membership.open_world(), x, intent, transfer)
    try:
        # It writes `x`, so that cancelling it poisons that.
        engine.push(
            collective.admit, [x], [x], device=membership.DEVICE, lane="copy", name=f"{name}_input"
        )
    finally:  # In naive mode that push raises if `x` has no value.
        membership.push_in_turn(collective.run, name, [x])
    return calls.refuse_gradient(name, x, [x])


class _Collective:
    """Its two operators write the array, so they alternate even if a capture replays them."""

    def __init__(self, world: World, array: NDArray, intent: str, transfer: Transfer) -> None:
        self._world, self._array, self._intent, self._transfer = world, array, intent, transfer
        self._has_input = False

    def admit(self) -> None:
        self._has_input = True

    def run(self) -> None:
        has_input, self._has_input = self._has_input, False
        if not has_input:
            self._world.answer(UNABLE)
            return  # The array's poison is passed on, so that this rank too has one failure.
        try:
            view = exchange.numpy_view(self._array)
            data = np.require(view, view.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
        except BaseException:
            self._world.answer(UNABLE)
            raise
        self._world.agree(self._intent)
        self._transfer(self._world, data.reshape(-1).view(data.dtype.name))
        if not np.may_share_memory(data, view):
            view[...] = data
