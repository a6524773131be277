"""The dataflow engine: push operators, say what they read and write, and wait. See docs/engine.md.

The functions here work on the default engine, and `Engine` makes a separate one.
"""

from weftline.engine import bridge as _bridge
from weftline.engine import tuner
from weftline.engine.dependencies import vars_of
from weftline.engine.device import Device, cpu, devices, gpu
from weftline.engine.engines import Engine
from weftline.engine.errors import DeadlockError, EngineError, OperatorError
from weftline.engine.native import Native
from weftline.engine.variables import Var

__all__ = [
    "DeadlockError",
    "Device",
    "Engine",
    "EngineError",
    "Native",
    "OperatorError",
    "Var",
    "configure",
    "cpu",
    "delete",
    "devices",
    "gpu",
    "push",
    "push_async",
    "stats",
    "tuner",
    "vars_of",
    "wait",
    "waitall",
]

_bridge.connect()
_default = Engine.__new__(Engine)  # Without `__init__`, its options come from the environment.

push = _default.push
push_async = _default.push_async
wait = _default.wait
waitall = _default.waitall
delete = _default.delete
stats = _default.stats
configure = _default.configure
