"""The machinery of reductions.

`planning.py` sees an array as (outer, length, inner), where only `length` is reduced. If `inner` is
1, `rows.py` has the kernels, and otherwise `columns.py`. A long reduction is cut into chunks whose
results another push reduces. That makes a float sum pairwise, and the cuts depend on the shape
alone, so the bits do not depend on the threads.
"""
