"""What a row is, and the rig that it is given: an engine, sizes, and peers that start on need."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

from weftline.engine import Engine
from weftline.tools.bench import idle
from weftline.tools.bench.expressions import Library
from weftline.tools.bench.harness import Case, Missing
from weftline.tools.bench.peers import torch
from weftline.tools.bench.peers.mxnet import MXNet
from weftline.tools.bench.peers.numba import Numba
from weftline.tools.bench.peers.openmp import OpenMP
from weftline.tools.bench.results import Goal

T = TypeVar("T")

Cases: TypeAlias = Generator[Case, None, None]
"""Each case is measured before the next is asked for, so a row may yield inside a `with`."""


class Rig:
    def __init__(self, *, quick: bool, mxnet_python: str | None) -> None:
        self.quick = quick
        self.load_at_start = os.getloadavg()[0]
        self.versions: dict[str, str] = {}  # Peers add what package metadata cannot tell.
        self._mxnet_python = mxnet_python
        self._processes = [os.getpid()]
        self._cleanup = contextlib.ExitStack()
        # Not the default engine, which the environment could make naive: a gate would never open.
        self.engine = self._cleanup.enter_context(Engine(mode="threaded"))
        self.workers = self.engine.stats()["workers"]

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def new_folder(self) -> Path:
        """An empty one, which lasts as long as the rig."""
        folder = tempfile.TemporaryDirectory(prefix="weftline-bench-")
        return Path(self._cleanup.enter_context(folder))

    def wait_until_idle(self) -> None:
        idle.wait_until_idle(self._processes)

    def close(self) -> None:
        self._cleanup.close()

    @functools.cached_property
    def openmp(self) -> OpenMP:
        return OpenMP(self.new_folder(), self.workers, self.versions)

    @functools.cached_property
    def numba(self) -> Numba:
        return Numba(self.workers, self.versions)

    @functools.cached_property
    def torch(self) -> Library | Missing:
        return torch.load(self.workers)

    @functools.cached_property
    def mxnet(self) -> MXNet:
        mxnet = MXNet(self._mxnet_python, self.new_folder(), self._cleanup, self.versions)
        self._processes += mxnet.processes
        return mxnet


@dataclass(frozen=True)
class Row:
    name: str
    cases: Callable[[Rig], Cases]
    shows_worst: bool = False  # The table has only its worst case, unless it is verbose.
    mean_goal: Goal | None = None  # For the geometric mean of its cases, against their first peer.
    needs_gpu: bool = False

    @property
    def summary(self) -> str:
        return (self.cases.__doc__ or "").partition("\n")[0]
