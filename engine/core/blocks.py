"""An `__exit__` that Ctrl-C cannot skip.

One written in Python can be interrupted on entry, before its first `try`. A group would then stay
open for ever, and a capture would go on swallowing pushes.
"""

from __future__ import annotations

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i64, text


@function
def leave(block: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """Calls `block._leave(*passed)`, and if anything is raised, `block._recover(that)`."""
    method = py.PyObject_GetAttrString(block, text("_leave"))
    result = method and py.PyObject_Vectorcall(method, passed, count, None)
    py.Py_DecRef(method)
    if result is not None:
        return result
    raised = py.take_exception()
    method = py.PyObject_GetAttrString(block, text("_recover"))
    if not py.succeeded(method and py.call(method, raised)):
        later = py.take_exception()
        py.PyException_SetContext(later, raised)
        raised = later
    py.Py_DecRef(method)
    py.PyErr_Restore(py.PyObject_Type(raised), raised, py.PyException_GetTraceback(raised))
    return None
