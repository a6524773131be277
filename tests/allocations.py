"""What `tracemalloc` has seen a test allocate."""

import tracemalloc

# A thread of xdist's may receive the next file's tests at any moment, and keeps an int for each.
_NOT_THE_RUNNERS = [tracemalloc.Filter(False, f"*/{name}/*") for name in ("execnet", "xdist")]


def traced_sizes():
    snapshot = tracemalloc.take_snapshot().filter_traces(_NOT_THE_RUNNERS)
    return [trace.size for trace in snapshot.traces]
