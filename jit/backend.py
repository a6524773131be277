"""Stages 5 and 7: LLVM optimises a module and emits its code, and LLJIT loads that.

Every call into LLVM is made here, under one lock. Exiting while another thread is inside LLVM
crashes the process, and forking then hangs the child's next compile, so both take the lock too.
"""

import atexit
import collections
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from weftline.jit.locks import RLock

lock = RLock()
os.register_at_fork(
    before=lock.acquire,
    after_in_parent=lock.release,
    after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
)


class _LockAtExit:
    """Takes the lock for good, after the last `atexit` handler.

    A handler of our own would be too early: those that run later may wait for a thread that has
    yet to compile. But `atexit` drops its handlers only when all of them have run.
    """

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        if not threading.main_thread().is_alive():  # `multiprocessing` drops them at a fork, too.
            lock.acquire()


atexit.register(_LockAtExit())

_PTX_TRIPLE = "nvptx64-nvidia-cuda"
_LOADS_PER_LINKER = 64
_discarded: collections.deque[tuple["_Linker", Any]] = collections.deque()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    compiler: str


Effort: TypeAlias = Literal["light", "vectorised", "full"]
"""For low-level code, for loops that their author has shaped, and for any other kernel."""


class Listing(NamedTuple):
    """What a kernel compiled to."""

    llvm: str
    assembly: str


@functools.cache
def host() -> Target:
    with lock:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # Some systems do not say. The processor's name then implies them.
            features = ""
        version = ".".join(map(str, llvm.llvm_version_info))
        compiler = f"LLVM {version}, llvmlite {llvmlite.__version__}"
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, compiler)


@functools.cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(host().triple)
    return target.create_target_machine(host().cpu, host().features, 2, "pic", "small")


@functools.cache
def _ptx_machine(architecture: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_PTX_TRIPLE).create_target_machine(architecture, opt=3)


@contextlib.contextmanager
def _optimised(text: str, effort: Effort, architecture: str | None = None) -> Iterator[Any]:
    # A context of its own takes the module's types and constants with it when it goes.
    with lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine() if architecture is None else _ptx_machine(architecture)
        module.triple = host().triple if architecture is None else _PTX_TRIPLE
        module.data_layout = _data_layout(machine)
        module.verify()
        is_full = effort == "full"
        with llvm.create_pipeline_tuning_options(speed_level=3 if is_full else 1) as options:
            options.loop_vectorization, options.loop_unrolling = architecture is None, is_full
            options.slp_vectorization = is_full and architecture is None
            with llvm.create_pass_builder(machine, options) as builder:
                passes = _light_passes() if effort == "light" else builder.getModulePassManager()
                try:
                    passes.run(module, builder)
                finally:  # llvmlite never frees a module pass manager by itself.
                    llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
                    passes.detach()
        yield module


def _light_passes() -> Any:
    """Low-level code gains little from LLVM's full pipeline, which takes several times as long."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


@functools.cache
def _data_layout(machine: Any) -> str:
    with machine.target_data as data:
        return str(data)


def compile_object(text: str, *, effort: Effort) -> bytes:
    with _optimised(text, effort) as module:
        return bytes(_machine().emit_object(module))


def listing(text: str, effort: Effort = "full") -> Listing:
    with _optimised(text, effort) as module:
        return Listing(str(module), _machine().emit_assembly(module))


def ptx_listing(text: str, architecture: str) -> Listing:
    """What this target cannot do kills the process, so `lower/grids.py` has refused that."""
    with _optimised(text, "full", architecture) as module:
        return Listing(str(module), _ptx_machine(architecture).emit_assembly(module))


class _Linker:
    """One LLJIT. It keeps 9 KB for each load, even once unloaded, so it is replaced when full."""

    current: ClassVar["_Linker | None"] = None

    def __init__(self) -> None:
        self._jit = llvm.create_lljit_compiler(_machine(), use_jit_link=True, suppress_errors=True)
        self._jit._owned = True  # Only `unload` frees it: threads may run its code during exit.
        self._loads = self._unloads = 0

    @classmethod
    def with_room(cls) -> "_Linker":
        if cls.current is None or cls.current._loads >= _LOADS_PER_LINKER:
            cls.current = cls()
        return cls.current

    def load(self, image: bytes, symbols: Iterable[str]) -> Any:
        library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for symbol in symbols:
            library.export_symbol(symbol)
        self._loads += 1  # First, since even a failed link uses up its name.
        tracker = library.link(self._jit, f"weftline{self._loads}")
        tracker._owned = True
        return tracker

    def unload(self, tracker: Any) -> None:
        tracker._dispose()
        self._unloads += 1
        if self._unloads == self._loads >= _LOADS_PER_LINKER:
            self._jit._dispose()


def _unload_discarded() -> None:
    """This waits until the next load, since a finalizer may run in the middle of a compile."""
    while _discarded:
        _Linker.unload(*_discarded.pop())


class Code:
    """Loaded machine code. It is unloaded some time after the last reference to this goes."""

    def __init__(self, image: bytes, symbols: Iterable[str]) -> None:
        with lock:
            _unload_discarded()
            linker = _Linker.with_room()
            self._tracker = linker.load(image, symbols)
        # The collector gives up on a cycle before its `__del__` methods run, and those may yet call
        # or revive this code. It does not track arrays, so this one goes only when nothing can.
        self._witness = np.empty(0)
        self._unload = weakref.finalize(self._witness, _discarded.append, (linker, self._tracker))
        self._unload.atexit = False

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])

    def when_gone(self, callback: Callable[[], object]) -> None:
        weakref.finalize(self._witness, callback).atexit = False

    def keep_forever(self) -> None:
        self._unload.detach()
