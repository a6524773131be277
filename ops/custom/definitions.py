"""`Definition`: a custom operator with its parameters, whose answers about itself are checked."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from weftline.engine import Device
from weftline.ops import layouts
from weftline.ops.custom.interface import CustomOp, registry
from weftline.ops.layouts import FLOAT32, Layout, as_dtype, as_shape

Operand = TypeVar("Operand")


class Signature(NamedTuple):
    inputs: list[Layout]
    outputs: list[Layout]
    states: list[Layout]


class Definition:
    def __init__(self, op_type: str, parameters: Mapping[str, Any]) -> None:
        if op_type not in registry:
            known = ", ".join(sorted(registry)) or "none"
            raise ValueError(f"no custom operator is registered as {op_type!r}; there are: {known}")
        self.name, self.prop = op_type, registry[op_type](**parameters)
        self.inputs, self.outputs = [*self.prop.list_arguments()], [*self.prop.list_outputs()]
        self.states = [*self.prop.list_auxiliary_states()]
        if not self.outputs:
            raise ValueError(f"custom operator {op_type!r} lists no outputs")

    def arrange(
        self, positional: Sequence[Operand], named: Mapping[str, Operand]
    ) -> list[Operand | None]:
        """The inputs and then the auxiliary states, with None for each that was not given."""
        names = [*self.inputs, *self.states]
        if len(positional) > len(names) or not set(named) <= set(names[len(positional) :]):
            given = f"{len(positional)} by position" + "".join(f", {name}" for name in named)
            raise TypeError(f"custom operator {self.name!r} takes {names}, and got {given}")
        return [*positional, *map(named.get, names[len(positional) :])]

    def infer(self, given: Sequence[Layout | None], device: Device) -> Signature:
        """From the inputs and states that are known, which must agree with the answer."""
        inputs = given[: len(self.inputs)]
        fallback = next((x.native_dtype for x in inputs if x), FLOAT32)
        known_shapes = [[*x.shape] if x else [] for x in inputs]
        shapes = self._parts("infer_shape", self.prop.infer_shape(known_shapes))
        dtypes = self.prop.infer_type([x.native_dtype if x else fallback for x in inputs])
        signature = Signature(
            *(
                [
                    layouts.dense(as_shape(shape), as_dtype(dtype), device)
                    for shape, dtype in zip(*pair, strict=True)
                ]
                for pair in zip(shapes, self._parts("infer_type", dtypes), strict=True)
            )
        )
        names, inferred = [*self.inputs, *self.states], [*signature.inputs, *signature.states]
        for name, layout, wanted in zip(names, given, inferred, strict=True):
            if layout and (layout.shape, layout.native_dtype) != (wanted.shape, wanted.dtype):
                kind = ValueError if layout.shape != wanted.shape else TypeError
                raise kind(f"custom operator {self.name!r} wants {name} as {wanted}, got {layout}")
        return signature

    def instantiate(self, signature: Signature) -> CustomOp:
        shapes, dtypes = [[*x.shape] for x in signature.inputs], [x.dtype for x in signature.inputs]
        instance = self.prop.create_operator(
            layouts.common_device(signature.outputs), shapes, dtypes
        )
        if not isinstance(instance, CustomOp):
            raise TypeError(
                f"create_operator of {self.name!r} must give a CustomOp, got {instance!r}"
            )
        return instance

    def _parts(self, method: str, answer: Any) -> list[Sequence[Any]]:
        parts = [*answer] if isinstance(answer, list | tuple) else []
        if len(parts) == 2:
            parts.append([*parts[0]][:1] * len(self.states))
        counts = [len(self.inputs), len(self.outputs), len(self.states)]
        if [len(x) if isinstance(x, list | tuple) else None for x in parts] != counts:
            raise ValueError(
                f"{method} of {self.name!r} must give lists of {counts[0]} inputs, {counts[1]} "
                f"outputs and {counts[2]} auxiliary states, got {answer!r}"
            )
        return parts
