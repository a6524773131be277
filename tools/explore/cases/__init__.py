"""The cases. Each is the main thread of a small program, and its docstring is its description.

They are compiled and instrumented like the core, and an `assert` that fails is a violation. They
drive the core through `rig.py`, mostly with the operators of `jobs.py`.
"""

from weftline.jit.markers import Compilable
from weftline.tools.explore.cases import loops, ordering, sleeping, waiting

_ALL: tuple[Compilable, ...] = (
    *(ordering.hand_over, ordering.opposite_orders, ordering.poison),
    *(waiting.waiter, waiting.abandoned_wait, waiting.waitall, waiting.two_waitalls),
    *(sleeping.park_and_wake, sleeping.dismissal, sleeping.janitor, sleeping.janitor_dismissal),
    *(loops.fork_join, loops.relaunch, loops.loop_fault, loops.guest, loops.guest_and_helper),
)

CASES = {case.__name__.replace("_", "-"): case for case in _ALL}
