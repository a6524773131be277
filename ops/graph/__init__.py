"""The one graph form behind `ops.compile` and `ops.sym`. See docs/graphs.md.

`tracing.py` runs ordinary code on stand-in arrays, and notes the steps that it would have pushed.
`pruning.py`, `fusion.py` and `placing.py` improve that list, each in one pass over it, and
`programs.py` replays it. The engine finds the branches that can run in parallel, as it always does.
"""
