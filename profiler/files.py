"""Writing reports, so that whoever opens one finds it whole."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def checked(path: PathLike) -> Path:
    """The absolute path, or the `OSError` that writing it would raise. It leaves nothing behind."""
    target = Path(os.path.abspath(path))
    if os.path.lexists(target) and not target.is_fifo():
        target.open("a").close()
    elif not target.is_fifo():
        target.open("x").close()
        target.unlink()
    return target


def write(path: PathLike, parts: Iterable[str]) -> None:
    """By way of another file and a rename, unless that cannot be, as for a pipe."""
    target = Path(os.path.realpath(path))
    is_plain = target.is_file() or not os.path.exists(path)
    if not (is_plain and os.access(target.parent, os.W_OK)):
        return _write_in_place(Path(path), parts)
    with tempfile.TemporaryDirectory(prefix=".weftline-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        _write_in_place(draft, parts)
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def of_this_process(path: Path, owner: int) -> Path:
    """The path for the process that chose it. Any other gets a file of its own beside that."""
    return path if os.getpid() == owner else path.with_stem(f"{path.stem}-pid_{os.getpid()}")


def _write_in_place(path: Path, parts: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(parts)
