"""Stage 6: machine code on disk. The cache is disposable, so no trouble with it is an error.

An entry is named by a digest of everything that decides its code. It holds a checksum of that name
and the code, and then the code.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import re
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from weftline.jit import backend
from weftline.jit.source import changed_since_start

MAX_BYTES = 64 * 2**20
_BLOCK = 4096  # Most entries are smaller than the disk block that they take.
_COMPILER = Path(__file__).parent
_PRUNE_EVERY = 32  # Stores. Pruning reads the whole folder.
_OURS = re.compile(r"[0-9a-f]{64}\.(o|\d+-\d+\.part)")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_stores = itertools.count()


def folder() -> Path | None:
    """Where the cache belongs, or None for a user who has no home."""
    with contextlib.suppress(KeyError, RuntimeError, OSError):
        if chosen := os.environ.get("WEFTLINE_CACHE_DIR", "").strip():
            return Path(chosen).expanduser()
        import platformdirs

        default = platformdirs.user_cache_path("weftline")
        if default.is_absolute():
            return default
    return None


def usable_folder() -> Path | None:
    """The folder, created if need be, unless another user could put code in it."""
    path = folder()
    with contextlib.suppress(OSError):
        if path is not None:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(path.stat()):
                return path
    return None


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _sources(root: Path) -> list[str]:
    """As strings, since `Path.rglob` would add several milliseconds to every start."""
    found = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    return sorted(path for path in found if path.endswith(".py") and os.path.isfile(path))


def digest_sources(folders: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for root in folders:
        for path in _sources(root):
            # What cannot be read was not imported either.
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                digest.update(_checksum(path, file.read()))
    return digest.hexdigest()


def sources_are_current(folders: Iterable[Path]) -> bool:
    """Whether these folders and the compiler's hold the source of what this process is running.

    After an upgrade or an edit they do not, and their digest would file old code under a new name.
    """
    found = [_sources(root) for root in {*folders, _COMPILER}]
    return all(paths and not any(map(changed_since_start, paths)) for paths in found)


@functools.cache
def _compiler_version() -> str:
    return digest_sources([_COMPILER])


def fetch(description: str, build: Callable[[], bytes]) -> bytes:
    """The code that `description` decides, from disk if it is there and intact, else built."""
    directory = usable_folder()
    if directory is None:
        return build()
    key = repr((_compiler_version(), backend.host(), description))
    path = directory / f"{hashlib.sha256(key.encode()).hexdigest()}.o"
    code = _read(path)
    if code is None:
        code = build()
        _write(path, code)
    return code


def _checksum(path: str | Path, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(os.path.basename(path)) + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        with open(path, "rb") as file:
            content = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Pruning drops the entries that were used longest ago.
    return code


def _write(path: Path, code: bytes) -> None:
    part = path.with_suffix(f".{os.getpid()}-{time.monotonic_ns()}.part")
    try:
        with open(part, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(_checksum(path, code) + code)
        part.replace(path)
        if next(_stores) % _PRUNE_EVERY == 0:
            _prune(path.parent)
    except OSError:
        with contextlib.suppress(OSError):
            part.unlink()


def entries(directory: Path) -> list[tuple[Path, os.stat_result]]:
    """The cache's files, most recently used first. Other files in the folder are left alone."""
    found = []
    for path in directory.iterdir():
        if _OURS.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):  # Another process is pruning.
                found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime)


def _prune(directory: Path) -> None:
    total = 0
    for path, status in entries(directory):
        total += -(-status.st_size // _BLOCK) * _BLOCK
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
