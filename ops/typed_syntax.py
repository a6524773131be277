"""Python's operators on arrays and symbols, for type checkers, which cannot see them attached."""

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:

    class TypedSyntax:
        def _unary(self) -> Self: ...
        def _binary(self, other: object, /) -> Self: ...
        def __round__(self, decimals: int = 0, /) -> Self: ...

        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _binary
        __pow__ = __matmul__ = __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = _binary
        __rpow__ = __rmatmul__ = __rand__ = __ror__ = __rxor__ = _binary
        __rlshift__ = __rrshift__ = __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]

else:
    TypedSyntax = object
