"""The scheduler, written in the subset of Python that `jit` compiles. It never runs as Python.

Start with `state.py`, which names every piece of state and what guards it. An operator then goes
through `push`, `admission`, `variables`, `queues`, `worker`, `running`, `completion` and
`reclaim`.
"""
