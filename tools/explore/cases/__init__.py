"""The cases. Each is the main thread of a small program, and its docstring is its description.

They are compiled and instrumented like the core, and an `assert` that fails is a violation. They
drive the core through `rig.py` and `calls.py`, mostly with the operators of `jobs.py`.
"""

from weftline.jit.markers import Compilable
from weftline.tools.explore.cases import loops, ordering, owning, sleeping, waiting

_ALL: tuple[Compilable, ...] = (
    *(ordering.hand_over, ordering.bequest, ordering.replay, ordering.bundle, ordering.inbox),
    *(ordering.opposite_orders, ordering.poison),
    *(ordering.two_failures, ordering.report_versus_push, ordering.split),
    *(waiting.waiter, waiting.abandoned_wait, waiting.late_reader),
    *(waiting.waitall, waiting.two_waitalls, waiting.resumption, waiting.back_pressure),
    *(sleeping.park_and_wake, sleeping.inbox_and_wake),
    *(sleeping.dismissal, sleeping.janitor, sleeping.janitor_dismissal),
    *(loops.fork_join, loops.relaunch, loops.loop_fault, loops.gang),
    *(loops.guest, loops.guest_and_helper),
    *(owning.cancel_versus_start, owning.cancel_future, owning.cancel_group),
    *(owning.group_end, owning.group_blame, owning.mail),
)

CASES = {case.__name__.replace("_", "-"): case for case in _ALL}
