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
        self._symbols: dict[Compilable, str] = {}
        for function in dict.fromkeys(functions):
            if not isinstance(function, Compilable):
                raise TypeError(f"a Library takes functions marked @jit.function, got {function!r}")
            self._symbols[function] = f"export{len(self._symbols)}.{function.__name__}"
        with backend.lock:
            if key := self._source_key([*map(Path, decided_by)]):
                image = cache.fetch(key, lambda: _compile(self.llvm()))
            else:
                text = self.llvm()
                image = cache.fetch(text, lambda: _compile(text))
            self._code = backend.Code(image, self._symbols.values())
        self._code.keep_forever()

    def _source_key(self, folders: Sequence[Path]) -> str | None:
        """What stands for the IR in the cache, if the source in these folders can."""
        functions = [function._source.function for function in self._symbols]
        if not folders or any(function.__closure__ for function in functions):
            return None
        digest = cache.digest_sources(folders)
        if not cache.sources_are_current(folders):  # Asked second, to catch an edit in between.
            return None
        names = [(f.__module__, f.__qualname__, f.__code__.co_firstlineno) for f in functions]
        return repr((digest, sys.version, sys.abiflags, platform.system(), names))

    def llvm(self) -> str:
        """The unoptimised LLVM IR."""
        with backend.lock:
            from weftline.jit.pipeline import lower_library

            return lower_library({name: f._source for f, name in self._symbols.items()})

    def address(self, function: Compilable) -> int:
        """The machine code of one of its functions, which lasts as long as the library."""
        if function not in self._symbols:
            raise ValueError(f"{function!r} is not one of this library's functions")
        return self._code.address(self._symbols[function])

    def callable(self, function: Compilable, *, release_gil: bool = False) -> Any:
        """Call through ctypes, for about a microsecond. Pointers go as integers or `byref`."""
        address, signature = self.address(function), signature_of(function._source.function)
        prototype = ctypes.CFUNCTYPE if release_gil else ctypes.PYFUNCTYPE
        result, *parameters = map(_passed_as, (signature.result, *signature.parameters))
        return prototype(result, *parameters)(address)

    def builtins(self, function: Compilable, name: str, doc: str = "") -> "BuiltinFactory":
        """For a function of `(self, arguments, count)`, with `keyword_names` as a fourth or not."""
        address, count = self.address(function), function._source.function.__code__.co_argcount
        if count not in (3, 4):
            raise TypeError(
                f"{function.__name__} must take (self, arguments, count), and may take "
                "keyword_names after those, to be a builtin"
            )
        flags = _FASTCALL | (_KEYWORDS if count == 4 else 0)
        return BuiltinFactory(_MethodDef(name.encode(), address, flags, doc.encode()))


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
    return backend.compile_object(text, effort="light")


def _passed_as(type_: t.Type) -> Any:
    if type_ == t.Reference(PyObject):
        return ctypes.py_object
    if isinstance(type_, t.Address):
        return ctypes.c_void_p
    if isinstance(type_, t.Tuple):
        raise TypeError(f"the tuple {type_} cannot pass between Python and a library")
    return None if type_ == t.NONE else c_type(type_)
