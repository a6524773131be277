"""Makes the engine call the instrumented core, in every Python that has this folder on its path.

It waits for the import of the jit's `Library`, so a process that has no use for it loads nothing.
"""

import ctypes
import importlib.machinery
import os
import sys
from pathlib import Path


class _Finder:
    def find_spec(self, name, path, target=None):
        if name != "weftline.jit.library":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_divert(module):
            execute(module)
            _divert(module.Library)

        spec.loader.exec_module = execute_and_divert
        return spec


def _divert(library_class):
    path, ordinary = Path(os.environ["SANITIZED_CORE"]), library_class.address
    core = ctypes.CDLL(path)

    def address(library, function):
        found = ordinary(library, function)
        if not function.__module__.startswith("weftline.engine.core."):
            return found
        path.with_suffix(".used").touch()
        symbol = core[f"{function.__module__}.{function.__name__}"]
        return ctypes.cast(symbol, ctypes.c_void_p).value

    library_class.address = address


sys.meta_path.insert(0, _Finder())
