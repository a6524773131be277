"""`weftline info`: the versions, settings, compile target and cache in use, as for a bug report."""

import argparse
import os
import platform
import re
import stat
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from weftline import engine
from weftline.engine import options
from weftline.jit import backend, cache
from weftline.tools import output

Facts = Iterator[tuple[str, str]]

_VECTOR_FEATURE = re.compile(r"ss?se[\d.a]*|avx.*|fma4?|f16c|neon|sve.*|altivec|vsx|v|zve.*")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(arguments: argparse.Namespace) -> int:
    output.facts([*_versions(), *_settings(), *_target(), *_cache()])
    return 0


def _versions() -> Facts:
    yield "Weftline", metadata.version("weftline")
    yield "Python", f"{platform.python_version()} ({platform.python_implementation()})"
    yield "NumPy", metadata.version("numpy")
    yield "System", platform.platform()


def _settings() -> Facts:
    settings = options.resolve()
    yield "Usable cores", str(settings.cores)
    unused = " (unused in naive mode)" if settings.mode == "naive" else ""
    yield "Workers", f"{settings.workers} per CPU device{unused}"
    if settings.thread_limit < settings.workers:
        yield "Threads per kernel", f"at most {settings.thread_limit} (OMP_NUM_THREADS)"
    yield "Mode", settings.mode
    yield "Tuner", settings.tuning
    yield "Devices", ", ".join(map(str, engine.devices()))
    try:
        for device in engine.devices()[1:] or [engine.gpu(0)]:
            card = engine.hooks.card_of(device)
            yield "GPU", f"{device} is {card.name}, compiled for as {card.architecture}"
    except engine.EngineError as error:
        yield "GPU", str(error)


def _target() -> Facts:
    target = backend.host()
    yield "Target", target.triple
    yield "CPU", target.cpu
    yield "Vector extensions", " ".join(vector_extensions(target.features)) or "none reported"
    yield "Compiler", target.compiler


def vector_extensions(features: str) -> list[str]:
    """From LLVM's list, in which "+" marks what the processor has and "-" what it lacks."""
    present = (feature[1:] for feature in features.split(",") if feature.startswith("+"))
    return sorted(filter(_VECTOR_FEATURE.fullmatch, present))


def _cache() -> Facts:
    folder = cache.folder()
    yield "Cache folder", str(folder or "none")
    try:
        state = _cache_state(folder)
    except OSError as error:
        state = f"unusable: {error.strerror}"
    yield "Cache", state


def _cache_state(folder: Path | None) -> str:
    if folder is None:
        return "unusable: there is no home folder; set WEFTLINE_CACHE_DIR"
    if cache.usable_folder() is None:
        return f"unusable: {_why_refused(folder)}"
    sizes = [status.st_size for _, status in cache.entries(folder)]
    return (
        f"{len(sizes):,} {'entry' if len(sizes) == 1 else 'entries'}, "
        f"{sum(sizes) / 2**20:.2f} MiB of at most {cache.MAX_BYTES / 2**20:.0f} MiB"
        f"{'' if os.access(folder, os.W_OK) else '; read-only, so new code is not kept'}"
    )


def _why_refused(folder: Path) -> str:
    if folder.exists() and not folder.is_dir():
        return "it is not a folder"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # As the cache did, to learn why.
    except OSError as error:
        return f"it cannot be created ({error.strerror})"
    status = folder.stat()
    if status.st_uid != os.geteuid():
        return "it belongs to another user, who could put code in it"
    return (
        f"other users may write to it ({stat.filemode(status.st_mode)}), and could put code in it; "
        "`chmod go-w` fixes that"
    )
