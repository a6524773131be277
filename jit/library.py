"""Low-level functions compiled together, for Python or C to call."""

import ctypes
import platform
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from weftline.jit import backend, cache
from weftline.jit import types as t
from weftline.jit.cpython import PyObject
from weftline.jit.layout import signature_of
from weftline.jit.markers import Compilable
from weftline.jit.memory import c_type, immortal, python_function

_FASTCALL, _KEYWORDS = 0x80, 0x2


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Library:
    """Fully annotated functions with C's calling convention. Their code is never unloaded.

    `decided_by` names folders whose source, with the Python version, alone decides the code. A
    cached library then loads without being parsed or typed.
    """

    def __init__(self, functions: Iterable[Compilable], decided_by: Sequence[Path] = ()) -> None:
        self._symbols = {
            function: f"export{number}.{function.__name__}"
            for number, function in enumerate(functions)
        }
        with backend.lock:
            if decided_by:
                sources = cache.digest_sources(decided_by)
                key = (sources, sys.version, platform.system(), *self._symbols.values())
                image = cache.fetch(repr(key), lambda: _compile(self.llvm()))
            else:
                text = self.llvm()
                image = cache.fetch(text, lambda: _compile(text))
            self._code = backend.Code(image, self._symbols.values())
        self._code.keep_forever()

    def llvm(self) -> str:
        """The unoptimised LLVM IR."""
        from weftline.jit.pipeline import lower_library

        return lower_library({name: function._source for function, name in self._symbols.items()})

    def address(self, function: Compilable) -> int:
        return self._code.address(self._symbols[function])

    def callable(self, function: Compilable, *, release_gil: bool = False) -> Any:
        """Call through ctypes, for about a microsecond. Pointers go as integers or `byref`."""
        signature = signature_of(function._source.function)
        prototype = ctypes.CFUNCTYPE if release_gil else ctypes.PYFUNCTYPE
        result, *parameters = map(_passed_as, (signature.result, *signature.parameters))
        return prototype(result, *parameters)(self.address(function))

    def builtins(self, function: Compilable, name: str, doc: str = "") -> "BuiltinFactory":
        """For a function of `(self, arguments, count)`, with `keyword_names` as a fourth or not."""
        takes_keywords = function._source.function.__code__.co_argcount == 4
        flags = _FASTCALL | (_KEYWORDS if takes_keywords else 0)
        return BuiltinFactory(
            _MethodDef(name.encode(), self.address(function), flags, doc.encode())
        )


class BuiltinFactory:
    """Makes real builtin functions, which cost tens of nanoseconds to call."""

    _create = staticmethod(
        python_function(
            "PyCFunction_NewEx",
            ctypes.py_object,
            ctypes.c_void_p,
            ctypes.py_object,
            ctypes.c_void_p,
        )
    )

    def __init__(self, definition: _MethodDef) -> None:
        immortal(definition)
        self._definition = definition

    def bound_to(self, owner: object) -> Any:
        return self._create(ctypes.byref(self._definition), owner, None)

    def method_of(self, owner: type) -> Any:
        """A method descriptor, which checks that `self` is an instance of `owner`."""
        create = python_function(
            "PyDescr_NewMethod", ctypes.py_object, ctypes.py_object, ctypes.c_void_p
        )
        return create(owner, ctypes.byref(self._definition))


def _compile(text: str) -> bytes:
    return backend.compile_object(text, vectorise=False)


def _passed_as(type_: t.Type) -> Any:
    if type_ == t.Reference(PyObject):
        return ctypes.py_object
    if isinstance(type_, t.Address):
        return ctypes.c_void_p
    return None if type_ == t.NONE else c_type(type_)
