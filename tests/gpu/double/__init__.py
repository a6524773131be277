"""A stand-in for NVIDIA's driver, which the product finds under the real one's name.

It has memory that the host cannot reach, and streams that run on threads of their own. It runs the
IR of each kernel on the host, and checks every access. It says nothing about speed, nor about what
LLVM and the driver make of that IR on a card. Installing it changes the process for good.
"""

import ctypes
import os
import subprocess
from pathlib import Path

NAME = "libcuda.so.1"
FOLDER_VARIABLE = "CUDA_DOUBLE_FOLDER"  # Tells child processes where it has been built.
SOURCES = sorted(Path(__file__).parent.glob("*.c"))
COMPILE = ["gcc", "-std=gnu11", "-Wall", "-Werror", "-pthread"]


def build(folder):
    options = ["-O2", "-shared", "-fPIC", f"-Wl,-soname,{NAME},-Bsymbolic"]
    subprocess.run([*COMPILE, *options, *SOURCES, "-o", Path(folder, NAME)], check=True)
    os.environ[FOLDER_VARIABLE] = str(folder)


def install(capabilities=(80, 90), seed=0):
    """Gives the controls. It must have been built, by this process or its parent."""
    from tests.gpu.double import controls, twins

    folder = Path(os.environ[FOLDER_VARIABLE])
    # Globally, since the twins of kernels are linked against it.
    library = ctypes.CDLL(str(folder / NAME), ctypes.RTLD_GLOBAL)
    assert hasattr(ctypes.CDLL(NAME), "double_reach"), "the real driver was loaded first"
    twins.accompany_ptx(library, folder)
    return controls.Double(library, capabilities, seed)


def prelude(capabilities=None):
    """A line that installs it in a child process."""
    root, given = str(Path(__file__).parents[3]), "" if capabilities is None else repr(capabilities)
    installer = f"__import__('importlib').import_module({__name__!r}).install"
    return f"__import__('sys').path.append({root!r}); double = {installer}({given})\n"
