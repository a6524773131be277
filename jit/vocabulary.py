"""The spellings of the low-level vocabulary, typed for mypy. `jit.lowlevel` exports them.

These are declarations. Their meaning is in `infer/primitives.py`, and they have none in plain
Python.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Annotated, Any, Generic, Literal, NamedTuple, ParamSpec, TypeAlias, TypeVar

from weftline.jit.types import Scalar

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

i8: TypeAlias = Annotated[int, Scalar("i", 1)]
i16: TypeAlias = Annotated[int, Scalar("i", 2)]
i32: TypeAlias = Annotated[int, Scalar("i", 4)]
i64: TypeAlias = Annotated[int, Scalar("i", 8)]
u8: TypeAlias = Annotated[int, Scalar("u", 1)]
u16: TypeAlias = Annotated[int, Scalar("u", 2)]
u32: TypeAlias = Annotated[int, Scalar("u", 4)]
u64: TypeAlias = Annotated[int, Scalar("u", 8)]
f32: TypeAlias = Annotated[float, Scalar("f", 4)]
f64: TypeAlias = Annotated[float, Scalar("f", 8)]

INLINE = "inline"
Inline: TypeAlias = Annotated[T, INLINE]
"""A struct stored in place, where a bare struct type would be a pointer to one."""

Ordering: TypeAlias = Literal["relaxed", "acquire", "release", "acq_rel", "seq_cst"]


class Length(NamedTuple):
    """`Annotated[Pointer[T], Length(n)]` is a field of `n` items stored in place."""

    items: int


class Struct:
    """Base of C-compatible records. A value of a struct type is a pointer to one."""

    _alignment = 1

    def __init_subclass__(cls, align: int = 1) -> None:
        if align < 1 or align & (align - 1):
            raise ValueError(f"align must be a power of two, got {align}")
        cls._alignment = align


class Pointer(Generic[T]):
    """The address of items of one type. Indexing is not checked."""

    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...
    def __add__(self, items: int) -> Pointer[T]: ...


class Atomic(Generic[T]):
    """An integer or pointer field that threads share. Updates return the value they replaced."""

    def load(self, ordering: Ordering) -> T:
        """The value that the field holds."""

    def store(self, value: T, ordering: Ordering) -> None:
        """Set the field."""

    def exchange(self, value: T, ordering: Ordering) -> T:
        """Set the field, and give what it held."""

    def fetch_add(self, value: T, ordering: Ordering) -> T:
        """Add to the field, and give what it held."""

    def fetch_and(self, value: T, ordering: Ordering) -> T:
        """Keep only these bits, and give what it held."""

    def fetch_or(self, value: T, ordering: Ordering) -> T:
        """Set these bits, and give what it held."""

    def fetch_min(self, value: T, ordering: Ordering) -> T:
        """Keep the lesser value, and give what it held."""

    def fetch_max(self, value: T, ordering: Ordering) -> T:
        """Keep the greater value, and give what it held."""

    def compare_exchange(self, expected: T, value: T, ordering: Ordering) -> bool:
        """Store `value` if the field holds `expected`, and say whether it did."""


class Vector(Generic[T]):
    """SIMD lanes. Operators work lane by lane, and comparisons give a vector of bool."""

    def __getitem__(self, lane: int) -> T: ...
    def __add__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __sub__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __mul__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __truediv__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __and__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __or__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __xor__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __lshift__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __rshift__(self, other: Vector[T] | T) -> Vector[T]: ...
    def __neg__(self) -> Vector[T]: ...
    def __invert__(self) -> Vector[T]: ...
    def __lt__(self, other: Vector[T] | T) -> Vector[bool]: ...
    def __le__(self, other: Vector[T] | T) -> Vector[bool]: ...
    def __gt__(self, other: Vector[T] | T) -> Vector[bool]: ...
    def __ge__(self, other: Vector[T] | T) -> Vector[bool]: ...
    def __eq__(self, other: object) -> Vector[bool]: ...  # type: ignore[override]
    def __ne__(self, other: object) -> Vector[bool]: ...  # type: ignore[override]
    def astype(self, element: type[U]) -> Vector[U]:
        """Each lane cast to another type."""

    def shuffle(self, other: Vector[T], lanes: tuple[int, ...]) -> Vector[T]:
        """The given lanes of this vector followed by `other`."""

    def sum(self) -> T:
        """The sum of the lanes."""

    def min(self) -> T:
        """The least lane."""

    def max(self) -> T:
        """The greatest lane."""

    def any(self) -> bool:
        """Whether some lane is true."""

    def all(self) -> bool:
        """Whether every lane is true."""

    def first(self) -> int:
        """The number of the first true lane, or with none, the number of lanes."""


class Extern(Generic[P, T]):
    """A function that has no Python body: a C symbol, or a primitive of the compiler."""

    def __init__(self, declaration: Callable[P, T]) -> None:
        functools.update_wrapper(self, declaration)
        self.declaration = declaration

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        raise TypeError(f"{self.declaration.__name__} can only be called from compiled code")


def extern(declaration: Callable[P, T]) -> Extern[P, T]:
    """Declare a C function that this process has loaded, by its name and annotations."""
    return Extern(declaration)


@extern
def stack(struct: type[T]) -> T:
    """A zeroed struct that lives until the calling function returns."""


@extern
def stack_array(item: object, length: int) -> Pointer[Any]:
    """Uninitialised items that live until the calling function returns."""


@extern
def text(literal: str) -> Pointer[u8]:
    """A string literal as constant, zero-terminated UTF-8."""


@extern
def pointer_to(array: Any) -> Pointer[Any]:
    """The address of an array's first element."""


@extern
def bitcast(target: type[T], value: float) -> T:
    """The bits of a number, read as another type of the same size."""


@extern
def multiply_add(a: T, b: T, c: T) -> T:
    """`a * b + c`, rounded once where the processor can."""


@extern
def floor(value: T) -> T:
    """Rounded down to a whole number of the same type."""


@extern
def ceil(value: T) -> T:
    """Rounded up to a whole number of the same type."""


@extern
def rint(value: T) -> T:
    """Rounded to the nearest whole number of the same type, and to the even one of a tie."""


@extern
def select(condition: bool | Vector[bool], if_true: T, if_false: T) -> T:
    """Choose without a branch, lane by lane for vectors. Both values are evaluated."""


@extern
def splat(value: T, lanes: int) -> Vector[T]:
    """A vector with `value` in every lane."""


@extern
def load_vector(pointer: Pointer[T], lanes: int) -> Vector[T]:
    """Consecutive items, at any alignment."""


@extern
def store_vector(pointer: Pointer[T], vector: Vector[T]) -> None:
    """Write consecutive items, at any alignment."""


@extern
def load_first(pointer: Pointer[T], count: int, rest: Vector[T]) -> Vector[T]:
    """`rest`, with up to `count` lanes replaced by consecutive items. It reads no others."""


@extern
def store_first(pointer: Pointer[T], count: int, vector: Vector[T]) -> None:
    """Write up to `count` lanes as consecutive items."""


@extern
def leading_zeros(value: int) -> int:
    """The number of zero bits above an integer's highest one."""


@extern
def spin_hint() -> None:
    """Tell the processor that this loop is waiting for another thread."""


@extern
def prefetch(address: object, *, for_writing: bool = True) -> None:
    """Start fetching a cache line. For writing takes it from other cores. Any address is safe."""


@extern
def independent(count: int, vectors: int = 0) -> range:
    """A `range` whose iterations share no memory that one writes, so it vectorises unchecked."""


@extern
def uncached(count: int) -> range:
    """`independent`, over more than the caches hold. For `ops`; see `analysis/traffic.py`."""


@extern
def costs(work: float) -> None:
    """In a `prange`, says that an iteration's time follows from this number, whatever the data."""


@extern
def checked_index(position: int, extent: int, axis: int) -> int:
    """A subscript as an array takes it: wrapped if negative, or else an `IndexError`."""
