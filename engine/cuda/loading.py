"""Finding the driver, calling it from Python, and putting its statuses into words."""

import contextlib
import ctypes
import functools
import os
from typing import Any

from weftline.engine.core.gpu import driver
from weftline.engine.errors import EngineError
from weftline.jit import gpus, memory
from weftline.jit import types as t
from weftline.jit.layout import layout_of
from weftline.jit.locks import RLock

LIBRARY = "libcuda.so.1"

table = memory.allocate(driver.Driver)  # For the compiled core.
memory.immortal(table)
lock = RLock()


class _Process:
    cards: int
    has_started = False
    is_forked = False  # From a process that had started the driver.


def _note_fork() -> None:
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    _Process.is_forked = _Process.has_started


os.register_at_fork(after_in_child=_note_fork)


def count_cards() -> int:
    """This starts the driver. It raises, to say what is missing, rather than give 0."""
    if _Process.is_forked:
        raise EngineError(
            "CUDA was started before this process forked, and cannot be used in the child; "
            "fork first, or use multiprocessing's 'spawn' method"
        )
    with lock:
        if not _Process.has_started:
            _start()
            _Process.cards, _Process.has_started = ask("cuDeviceGetCount", ctypes.c_int), True
    return _Process.cards


def check_card(index: int) -> None:
    try:
        if index >= (count := count_cards()):
            raise EngineError(f"the driver has {count} GPU{'' if count == 1 else 's'}")
        architecture_of(index)
    except EngineError as error:
        raise EngineError(f"gpu({index}) is not available: {error}") from None


def usable() -> list[int]:
    found = []
    with contextlib.suppress(EngineError):
        for index in range(count_cards()):
            with contextlib.suppress(EngineError):
                check_card(index)
                found.append(index)
    return found


@functools.cache
def architecture_of(index: int) -> str:
    device = ask("cuDeviceGet", ctypes.c_int, index)
    major, minor = (
        ask("cuDeviceGetAttribute", ctypes.c_int, attribute, device)
        for attribute in (
            driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    if (architecture := gpus.architecture_for(major, minor)) is None:
        raise EngineError(f"this GPU has compute capability {major}.{minor}, and 7.0 is needed")
    return architecture


def _start() -> None:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise EngineError(f"NVIDIA's GPU driver is not installed ({error})") from None
    for name in driver.Driver.__annotations__:
        if not hasattr(library, name):
            raise EngineError(f"NVIDIA's GPU driver is too old: it lacks {name}")
        setattr(table, name, ctypes.cast(library[name], ctypes.c_void_p).value)
    status = _function("cuInit")(0)
    if status == driver.CUDA_ERROR_NO_DEVICE:
        raise EngineError("NVIDIA's driver finds no GPU")
    if status != driver.CUDA_SUCCESS:
        raise EngineError(f"NVIDIA's GPU driver does not start: {error_from(status, 'cuInit')}")


def _function(name: str) -> Any:
    signature = layout_of(driver.Driver).fields[name].type
    assert isinstance(signature, t.Signature)
    types = (
        ctypes.c_void_p if isinstance(x, t.Address) else memory.c_type(x)
        for x in signature.parameters
    )
    return ctypes.CFUNCTYPE(ctypes.c_int, *types)(getattr(table, name))


def call(name: str, *arguments: object) -> None:
    if (status := _function(name)(*arguments)) != driver.CUDA_SUCCESS:
        raise error_from(status, name)


def ask(name: str, answer_type: Any, *arguments: object) -> Any:
    """For a function that answers through its first parameter."""
    answer = answer_type()
    call(name, ctypes.byref(answer), *arguments)
    return answer.value


def error_from(status: int, name: str) -> Exception:
    words = [ctypes.c_char_p(), ctypes.c_char_p()]
    for getter, word in zip(("cuGetErrorName", "cuGetErrorString"), words, strict=True):
        _function(getter)(status, ctypes.byref(word))
    code, meaning = ((word.value or b"unknown").decode(errors="replace") for word in words)
    message = f"{name} gave {code} ({status}): {meaning}"
    if status in driver.FATAL.values():
        message += (
            ". This has killed the GPU's context: its arrays are lost, and nothing can run on it "
            "until the process restarts. The fault may lie with an earlier operator"
        )
    return (MemoryError if status == driver.CUDA_ERROR_OUT_OF_MEMORY else EngineError)(message)
