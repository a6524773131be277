"""One call of a custom operator: its results, its place on the tape, and its backward pass."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from weftline import engine, ops
from weftline.engine import Device
from weftline.ops import contexts, exchange, layouts
from weftline.ops.autograd import calls, tape
from weftline.ops.autograd.tape import Gradients, Recorded
from weftline.ops.custom import bodies
from weftline.ops.custom.bodies import Arrays, Body
from weftline.ops.custom.definitions import Definition
from weftline.ops.custom.interface import CustomOp
from weftline.ops.declaration import as_operand
from weftline.ops.layouts import Layout
from weftline.ops.ndarray import NDArray
from weftline.ops.steps import Call, allocation


def Custom(*inputs: Any, op_type: str, name: str | None = None, **params: Any) -> Any:
    """Call the operator that is registered as `op_type`. Gives its output, or a list of them.

    The inputs are its arguments and then its auxiliary states, by position or as NDArrays by name.
    The other keywords go to its `CustomOpProp`. `name` is for messages, by default `op_type`.
    """
    named = {key: params.pop(key) for key, value in [*params.items()] if exchange.is_array(value)}
    definition = Definition(op_type, params)
    given = definition.arrange([*map(calls.stacked, inputs)], named)
    names = [*definition.inputs, *definition.states]
    if missing := [each for each, array in zip(names, given, strict=True) if array is None]:
        raise TypeError(f"custom operator {op_type!r} takes {names}, and lacks {missing}")
    if not all(map(exchange.is_array, given[len(definition.inputs) :])):
        raise TypeError(f"an auxiliary state of {op_type!r} must be an NDArray, to be updated")
    device = layouts.common_device(x._layout for x in given if exchange.is_array(x))  # type: ignore[union-attr]
    invocation = Invocation(definition, [as_operand(x, device) for x in given], device, name)
    outputs = invocation.run(invocation.new_session())
    return outputs[0] if len(outputs) == 1 else outputs


class Invocation:
    def __init__(
        self, definition: Definition, arrays: Arrays, device: Device, name: str | None = None
    ) -> None:
        self._definition, self._name = definition, name or definition.name
        self._signature = definition.infer([each._layout for each in arrays], device)
        count = len(definition.inputs)
        self._inputs, self._states = arrays[:count], arrays[count:]
        if not all(each._layout.is_writable for each in self._states):
            raise ValueError(f"an auxiliary state of {definition.name!r} is read-only")

    def new_session(self) -> NDArray:
        instantiate = functools.partial(self._definition.instantiate, self._signature)
        work = Call(
            name=self._name,
            inputs=(),
            result=bodies.SESSION,
            function=lambda _: bodies.new_session(instantiate()),
        )
        return work.step().run()

    def run(self, session: NDArray) -> Arrays:
        links = [*map(tape.link_of, self._inputs)] if contexts.recording.get() else []
        is_train, names = contexts.training.get(), self._definition.outputs
        required = [f"out_data[{at}], {name!r}" for at, name in enumerate(names)]
        body = Body(
            self._definition.name, functools.partial(_forward, is_train), required, is_train
        )
        with calls.as_one_node():
            outputs = [_unwritten(each, self._name) for each in self._signature.outputs]
            bodies.push(self._name, body, session, self._inputs, self._states, outputs)
            if any(links):
                used = [*self._inputs, *outputs]
                saved = [*map(tape.saved, used)], [*map(tape.saved, self._states)]
                pull = functools.partial(
                    _pull, self._definition, self._name, is_train, session, *saved
                )
                node = Recorded(self._name, links, pull, used, len(outputs))
                for position, output in enumerate(outputs):
                    tape.derive(output, node, position)
        return outputs


def _unwritten(like: Layout, owner: str) -> NDArray:
    if (
        engine.hooks.capturing() is not None
    ):  # Only a kernel's result knows that it awaits a replay.
        return ops.zeros(like.shape, like.dtype, device=like.device)
    return allocation(owner, layouts.dense(like.shape, like.dtype, like.device)).step().run()


def _forward(
    is_train: bool, instance: CustomOp, read: Arrays, states: Arrays, results: Arrays
) -> None:
    instance.forward(is_train, ["write"] * len(results), read, results, states)


def _pull(
    definition: Definition,
    name: str,
    is_train: bool,
    session: NDArray,
    used: Arrays,
    states: Arrays,
    given: Gradients,
    wanted: Sequence[bool],
) -> Gradients:
    inputs, outputs = used[: len(wanted)], used[len(wanted) :]
    wanted = [want and each.dtype.kind == "f" for want, each in zip(wanted, inputs, strict=True)]
    if not any(wanted):
        return [None] * len(inputs)
    pairs = zip(given, outputs, strict=True) if definition.prop.need_top_grad else ()
    heads = [ops.zeros_like(output) if head is None else head for head, output in pairs]
    is_loss = not definition.prop.need_top_grad  # Those are written with no gradient for labels.
    required = [
        f'in_grad[{at}], for {argument!r}, whose req is "write"'
        if wanted[at] and not (is_loss and at)
        else None
        for at, argument in enumerate(definition.inputs)
    ]
    body = Body(
        f"_backward_{definition.name}",
        functools.partial(_backward, wanted, len(used)),
        required,
        is_train,
    )
    gradients = [_unwritten(each._layout, f"_backward_{name}") for each in inputs]
    bodies.push(f"_backward_{name}", body, session, [*used, *heads], states, gradients)
    return [each if want else None for each, want in zip(gradients, wanted, strict=True)]


def _backward(
    wanted: Sequence[bool],
    used: int,
    instance: CustomOp,
    read: Arrays,
    states: Arrays,
    results: Arrays,
) -> None:
    requests = ["write" if each else "null" for each in wanted]
    in_data, out_data = read[: len(wanted)], read[len(wanted) : used]
    instance.backward(requests, read[used:], in_data, out_data, results, states)
