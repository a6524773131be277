"""Every row, in the order of the table.

To add one, write a generator of cases and list it here. Its docstring's first line is its summary.

    def total(rig: Rig) -> Cases:
        '''Sum an array.'''
        x = np.ones(rig.size(10**6, quick=100))
        yield Case("contiguous", our_round(x), [Peer("NumPy", numpy_round(x), faster(1.5))])
"""

from weftline.tools.bench.results import faster
from weftline.tools.bench.rig import Row
from weftline.tools.bench.rows import (
    arrays,
    busy,
    dask,
    factorisation,
    gpu,
    graphs,
    overhead,
    parallel,
    process,
)

ROWS = (
    Row("empty", overhead.empty_kernel),
    Row("gated", overhead.gated),
    Row("scaling", overhead.scaling),
    Row("inferred", overhead.inferred),
    Row("callable", overhead.empty_callable),
    Row("round-trip", overhead.round_trip),
    Row("executor", overhead.executor),
    Row("stencil", busy.stencil),
    Row("chain", busy.chain),
    Row("replay", overhead.replay),
    Row("cholesky", factorisation.tiled_cholesky),
    Row("dask-tasks", dask.tiny_tasks),
    Row("dask-chunks", dask.large_chunks),
    Row("dask-memory", dask.peak_memory),
    Row("memory", process.memory),
    Row("start-up", process.start_up),
    Row("tuner", parallel.tuning, shows_worst=True),
    Row("prange", parallel.user_loops),
    Row("first-compile", process.first_compile),
    Row("broadcast", arrays.broadcast),
    Row("argmax", arrays.argmax),
    Row("library", arrays.library, shows_worst=True, mean_goal=faster(1.5)),
    Row("one-element", arrays.one_element),
    Row("matmul", arrays.matmul),
    Row("first-call", process.first_call),
    Row("bound", graphs.bound_broadcast),
    Row("fused", graphs.fused_chain),
    Row("training", graphs.training_step),
    Row("profiler", overhead.profiling),
    Row("gpu-bandwidth", gpu.bandwidth, needs_gpu=True),
    Row("gpu-launch", gpu.launch, needs_gpu=True),
)
