"""What a test can do to the double, and learn from it."""

import collections
import contextlib
import ctypes

from weftline.engine.core.gpu.driver import FATAL, Driver

KINDS = ("kernel", "upload", "download", "fill")  # Of the work that a stream executes.
SYMBOLS = (*Driver.__annotations__, "cublasCreate_v2", "cublasSgemmStridedBatched")
MEMORY_LIMIT = 2**32
LONGEST_DELAY = 100


class _Controls(ctypes.Structure):
    """As in double.h."""

    _fields_ = (
        *((x, ctypes.c_int64) for x in ("seed", "longest_delay", "memory_limit")),
        *((x, ctypes.c_int64) for x in ("ignores_waits", "reaches_host")),
        *((x, ctypes.c_int64) for x in ("held_kinds", "picked_kinds", "holds_picked")),
        *((x, ctypes.c_int64) for x in ("launches_to_doom", "doom", "modules")),
        ("executed", ctypes.c_int64 * (len(KINDS) + 1)),
    )


def _setting(name, doc):
    return property(
        lambda self: getattr(self._state, name),
        lambda self, value: self._set(**{name: value}),
        doc=doc,
    )


def _bits(kinds):
    return sum(1 << KINDS.index(kind) for kind in set(kinds or KINDS))


class Double:
    """Counts run from the last `reset`, which comes between tests."""

    memory_limit = _setting("memory_limit", "The bytes that each card has.")
    longest_delay = _setting("longest_delay", "In microseconds, before a piece of work.")
    ignores_waits = _setting("ignores_waits", "Whether cuStreamWaitEvent does nothing.")
    reaches_host = _setting("reaches_host", "Whether kernels may use the host's memory.")

    def __init__(self, library, capabilities, seed):
        self._library, self._state = library, _Controls.in_dll(library, "double_controls")
        for capability in capabilities:
            self._call("add_card", capability)
        self._set(seed=seed)
        self.reset()

    def reset(self):
        self.relent()
        self.revive()
        self._set(longest_delay=LONGEST_DELAY, reaches_host=False)
        self.reset_counts()

    def relent(self):
        """Take back all that has been asked for, but leave a dead context dead."""
        self.release()
        self._call("forget_failures")
        self._set(memory_limit=MEMORY_LIMIT, ignores_waits=False, launches_to_doom=0)

    def hold(self, *kinds):
        """Stop each stream when it comes to work of these kinds, or of any.

        This lasts until `release`, or the end of a `with`. As cuMemFree waits for every stream, it
        blocks meanwhile.
        """
        self._set(held_kinds=_bits(kinds))
        return self._releasing()

    def hold_next(self, *kinds):
        """As `hold`, but for only the next such piece of work to be queued."""
        self._set(holds_picked=True, picked_kinds=_bits(kinds))
        return self._releasing()

    def release(self):
        self._set(held_kinds=0, picked_kinds=0, holds_picked=False)

    def await_held(self, streams=1):
        self._call("await_held", streams)

    @property
    def calls(self):
        """A Counter, by symbol."""
        return self._all_calls() - self._earlier_calls

    def await_calls(self, name, count):
        """Until so many have begun."""
        self._call("await_calls", self._symbol(name), self._earlier_calls[name] + count)

    @property
    def executed(self):
        """A Counter, by kind."""
        return self._all_executed() - self._earlier_work

    def await_executed(self, kind, count):
        self._call("await_executed", KINDS.index(kind), self._earlier_work[kind] + count)

    def reset_counts(self):
        self._earlier_calls, self._earlier_work = self._all_calls(), self._all_executed()

    def fail(self, name, status, nth=1):
        """The nth call from now does nothing but give this status. It does not stick."""
        self._call("fail", self._symbol(name), nth, status)

    def kill_at_launch(self, nth=1, status=FATAL["CUDA_ERROR_LAUNCH_FAILED"]):
        """The nth launch from now is accepted, and kills its context when its turn comes."""
        self._set(doom=status, launches_to_doom=nth)

    def error(self, card=0):
        """The status that has killed its context, or 0."""
        return self._call("error", card)

    def revive(self):
        """Wait for the streams to empty, and bring dead contexts back with their memory."""
        self._call("revive")

    def bytes_in_use(self, card=0):
        return self._call("bytes_in_use", card)

    @property
    def modules(self):
        """How many are loaded, on all cards."""
        return self._state.modules

    def _releasing(self):
        stack = contextlib.ExitStack()
        stack.callback(self.release)
        return stack

    def _all_calls(self):
        return collections.Counter({name: self._call("calls", name.encode()) for name in SYMBOLS})

    def _all_executed(self):
        return collections.Counter(dict(zip(KINDS, self._state.executed, strict=False)))

    def _symbol(self, name):
        assert name in SYMBOLS, f"the driver has no {name}"
        return name.encode()

    def _set(self, **values):
        for name, value in values.items():
            self._call("set", getattr(_Controls, name).offset, value)

    def _call(self, name, *arguments):
        function = self._library[f"double_{name}"]
        function.restype = ctypes.c_int64
        return function(*(x if isinstance(x, bytes) else ctypes.c_int64(x) for x in arguments))
