"""What the author of a custom operator subclasses and registers."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from weftline.engine import Device
from weftline.ops.layouts import FLOAT32
from weftline.ops.ndarray import NDArray

Arrays = list[NDArray]
Registered = TypeVar("Registered", bound="type[CustomOpProp]")

registry: dict[str, "type[CustomOpProp]"] = {}


class CustomOp:
    """The work of one call. Both methods run on a worker, and may call operators and wait."""

    __module__ = "weftline.ops"

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        """Assign each of `out_data`."""
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        """Assign each of `in_grad` whose `req` is not "null"."""
        raise NotImplementedError(f"{type(self).__name__} has no backward")

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Store a result as its `req` asks."""
        if req in ("write", "inplace"):
            dst[...] = src
        elif req == "add":
            dst += src
        elif req != "null":
            raise ValueError(f'req is "null", "write", "inplace" or "add", got {req!r}')


class CustomOpProp:
    """Describes a custom operator. It is made from the keywords of a call, just as they are given.

    Without `need_top_grad`, as for a loss, `backward` gets no `out_grad`.
    """

    __module__ = "weftline.ops"
    need_top_grad = True

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad = need_top_grad

    def list_arguments(self) -> Sequence[str]:
        """The names of the inputs."""
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        """The names of the results."""
        return ["output"]

    def list_auxiliary_states(self) -> Sequence[str]:
        """The names of arrays that it may update, and that have no gradient."""
        return []

    def infer_shape(self, in_shape: list[Any]) -> Sequence[Sequence[Any]]:
        """The shapes of the inputs, the outputs and, optionally, the auxiliary states.

        One that `simple_bind` was not told comes as `[]`. By default those are like the first.
        """
        return self._like_first([each or in_shape[0] for each in in_shape])

    def infer_type(self, in_type: list[Any]) -> Sequence[Sequence[Any]]:
        """The same for dtypes. With no inputs, the default is float32."""
        return in_type, *self._like_first(in_type or [FLOAT32])[1:]

    def create_operator(self, device: Device, shapes: list[Any], dtypes: list[Any]) -> CustomOp:
        """The instance that runs forward, and then backward."""
        raise NotImplementedError(f"{type(self).__name__} has no create_operator")

    def _like_first(self, inputs: list[Any]) -> Sequence[Sequence[Any]]:
        outputs, states = self.list_outputs(), self.list_auxiliary_states()
        return inputs, inputs[:1] * len(outputs), inputs[:1] * len(states)


def register(name: str) -> Callable[[Registered], Registered]:
    """Decorates a `CustomOpProp` subclass, for `Custom(..., op_type=name)`. The latest counts."""
    if not isinstance(name, str):
        raise TypeError(f'register takes a name, as in @register("scale"), got {name!r}')

    def decorate(prop: Registered) -> Registered:
        if not (isinstance(prop, type) and issubclass(prop, CustomOpProp)):
            raise TypeError(
                f"register({name!r}) decorates a subclass of CustomOpProp, got {prop!r}"
            )
        registry[name] = prop
        return prop

    return decorate
