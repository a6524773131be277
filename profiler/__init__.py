"""Where the time and the memory went, and why. See docs/profiler.md.

`recordings.py` keeps what the engine's journal says. The other modules each make one kind of report
of a recording, which `profiles.py` and, in MXNet's way, `sessions.py` offer to users.
"""

import weftline.engine  # noqa: F401  It comes first, since `WEFTLINE_PROFILE` has it load this.
from weftline.profiler.annotations import Counter, Domain, Event, Frame, Marker, Task, scope
from weftline.profiler.profiles import Profile, profile
from weftline.profiler.sessions import (
    dump,
    dump_memory,
    dumps,
    pause,
    resume,
    set_config,
    set_state,
)

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Profile",
    "Task",
    "dump",
    "dump_memory",
    "dumps",
    "pause",
    "profile",
    "resume",
    "scope",
    "set_config",
    "set_state",
]
