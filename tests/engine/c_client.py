"""Builds `c/client.c` with gcc, and calls it."""

import ctypes
import shutil
import subprocess
from pathlib import Path

from weftline import engine

SOURCE = Path(__file__).parent / "c" / "client.c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{engine.get_include()}"]

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def table_in(capsule):
    return ctypes.c_void_p(_pointer_of(capsule, b"weftline.c_api"))


def build(folder, source=SOURCE):
    library = str(folder / "client.so")
    flags = ["-std=c11", "-O1", "-shared", "-fPIC", "-pthread", *STRICT]
    subprocess.run([shutil.which("gcc"), *flags, source, "-o", library], check=True)
    return library


class Client:
    def __init__(self, library, capsule):
        self.releasing, self.holding = ctypes.CDLL(library), ctypes.PyDLL(library)
        self.holding.first_var.restype = ctypes.c_void_p
        assert self.releasing.set_up(table_in(capsule)) == 0

    def foreign(self, name, *, keep_gil=False):
        """On a thread that C starts. With `keep_gil`, that hangs if it wants the GIL."""
        caller = self.holding if keep_gil else self.releasing
        return caller.on_a_thread(getattr(self.releasing, name))

    @property
    def var(self):
        return ctypes.cast(self.holding.first_var(), ctypes.py_object).value

    @property
    def message(self):
        return (ctypes.c_char * 2048).in_dll(self.releasing, "why").value.decode()

    @property
    def deletions(self):
        return self.holding.deletions()

    @property
    def counted(self):
        return self.holding.counted()
