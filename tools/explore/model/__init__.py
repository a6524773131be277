"""The simulated machine on which the core runs, and the search over its schedules.

All of it is compiled, together with the core, but none of it is instrumented: a function here runs
as one indivisible step unless it calls `threads.suspend`. Start with `machine.py`.
"""
