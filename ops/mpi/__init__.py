"""Collectives over the ranks of an MPI job, as asynchronous operators. See docs/mpi.md.

mpi4py is imported, and MPI started, by the first call.
"""

from weftline.ops.mpi.collectives import allreduce, broadcast, rank, size

__all__ = ["allreduce", "broadcast", "rank", "size"]
