"""The dataflow engine: push operators, say what they read and write, and wait. See docs/engine.md.

The functions here work on the default engine, and `Engine` makes a separate one.
"""

import importlib as _importlib
import os as _os

from weftline.engine import bridge as _bridge
from weftline.engine import hooks, tuner
from weftline.engine.capi import get_include
from weftline.engine.dependencies import vars_of
from weftline.engine.device import Device, cpu, devices, gpu
from weftline.engine.engines import Engine
from weftline.engine.engines import default as _default
from weftline.engine.errors import CancelledError, DeadlockError, EngineError, OperatorError
from weftline.engine.executors import Executor
from weftline.engine.futures import Future
from weftline.engine.graphs import Graph
from weftline.engine.groups import Group
from weftline.engine.native import Native
from weftline.engine.partitioning import partition
from weftline.engine.variables import Var
from weftline.engine.workers import current_worker

__all__ = [
    "CancelledError",
    "DeadlockError",
    "Device",
    "Engine",
    "EngineError",
    "Executor",
    "Future",
    "Graph",
    "Group",
    "Native",
    "OperatorError",
    "Var",
    "c_api",
    "cancel",
    "capture",
    "configure",
    "cpu",
    "current_worker",
    "delete",
    "devices",
    "get_include",
    "gpu",
    "hooks",
    "partition",
    "pending",
    "push",
    "push_async",
    "settings",
    "stats",
    "submit",
    "tuner",
    "vars_of",
    "wait",
    "wait_async",
    "waitall",
]

_bridge.connect()

push = _default.push
push_async = _default.push_async
submit = _default.submit
capture = _default.capture
wait = _default.wait
wait_async = _default.wait_async
waitall = _default.waitall
delete = _default.delete
cancel = _default.cancel
stats = _default.stats
pending = _default.pending
settings = _default.settings
configure = _default.configure
c_api = _default.c_api

if _os.environ.get("WEFTLINE_PROFILE", "").strip():
    _importlib.import_module("weftline.profiler.whole_runs").start_from_environment()
