"""Finds Clang, its ThreadSanitizer runtime and its symbolizer."""

import platform
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

_INSTALL = "apt-get install clang-19 libclang-rt-19-dev llvm-19"


class MissingToolError(Exception):
    def __init__(self, tool):
        super().__init__(f"{tool} is missing. On Debian or Ubuntu, run as root:\n\n    {_INSTALL}")


class Toolchain(NamedTuple):
    clang: str
    runtime: str
    symbolizer: str


def find():
    clang, symbolizer = _program("clang-19"), _program("llvm-symbolizer-19")
    name = f"libclang_rt.tsan-{platform.machine()}.so"
    asked = subprocess.run([clang, f"-print-file-name={name}"], capture_output=True, text=True)
    runtime = Path(asked.stdout.strip())
    if not (runtime.is_absolute() and runtime.is_file()):
        raise MissingToolError(name)
    return Toolchain(clang, str(runtime), symbolizer)


def _program(name):
    path = shutil.which(name)
    if path is None:
        raise MissingToolError(name)
    return path
