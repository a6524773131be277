"""A reentrant lock that a Ctrl-C in a `with` statement never leaves held."""

import _thread
import sys
import threading

if sys.version_info < (3, 14):
    RLock = threading.RLock
else:

    class RLock(_thread.RLock):
        """Python now looks for signals after an `__enter__` in C, outside the guarded block.

        It does not after one in Python. `__exit__` has to stay in C, since it would look before.
        """

        __slots__ = ()

        def __enter__(self) -> bool:
            depth = self._recursion_count()
            try:
                return self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise
