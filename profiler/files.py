"""Writing reports, so that whoever opens one finds it whole."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def checked(path: PathLike) -> Path:
    """The absolute path, or the `OSError` that writing it would raise.

    It never makes the file, which another process may be checking, writing or reading.
    """
    target = Path(os.path.abspath(path))
    try:
        if not stat.S_ISFIFO(target.stat().st_mode):  # A pipe's reader would take this for the end.
            os.close(os.open(target, os.O_WRONLY))
    except FileNotFoundError:
        with _draft_of(Path(os.path.realpath(target))):
            pass
    return target


def write(path: PathLike, parts: Iterable[str]) -> None:
    """By way of another file and a rename, unless that cannot be, as for a pipe."""
    target = Path(os.path.realpath(path))
    is_plain = target.is_file() or not os.path.exists(path)
    if not (is_plain and os.access(target.parent, os.W_OK)):
        return _write_in_place(Path(path), parts)
    with _draft_of(target) as draft:
        _write_in_place(draft, parts)
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def of_this_process(path: Path, owner: int) -> Path:
    """The path for the process that chose it. Any other gets a file of its own beside that."""
    return path if os.getpid() == owner else path.with_stem(f"{path.stem}-pid_{os.getpid()}")


@contextlib.contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """An empty file beside it. One of `tempfile`'s would be removed by a forked child's exit."""
    draft = target.with_name(f".weftline-{os.urandom(8).hex()}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _write_in_place(path: Path, parts: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(parts)
