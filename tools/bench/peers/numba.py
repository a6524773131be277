"""Numba, compiling the very functions that Weftline does."""

import contextlib
import importlib
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from weftline.tools.bench.harness import Missing


class Numba:
    def __init__(self, threads: int, versions: dict[str, str]) -> None:
        self._threads, self._versions = threads, versions
        self.missing: Missing | None = None
        try:
            self._numba = importlib.import_module("numba")
        except ImportError as error:
            self.missing = Missing.package(error)

    def compile(self, function: Callable[..., object], **options: bool) -> Any:
        """Its `prange` becomes Numba's, and the `jit.function` helpers that it calls are compiled.

        Bounds checks are off, as they are by default, and so are checks for division by zero.
        """
        numba, names = self._numba, dict(function.__globals__)
        names["prange"] = numba.prange
        for name in function.__code__.co_names:
            if hasattr(names.get(name), "__wrapped__"):
                helper = inspect.unwrap(names[name])
                names[name] = self.compile(helper, fastmath=options.get("fastmath", False))
        if options.get("parallel"):
            # The threading layer is Numba's own choice: the best of those that are installed.
            numba.set_num_threads(min(self._threads, numba.config.NUMBA_NUM_THREADS))
            with contextlib.suppress(ValueError):
                self._versions["numba_threading_layer"] = numba.threading_layer()
        twin = FunctionType(function.__code__, names)
        return numba.njit(error_model="numpy", **options)(twin)
