"""`Executor`: a symbol's graph, on arrays that stay the same from run to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from weftline import engine, ops
from weftline.engine import Device, hooks
from weftline.ops import compiled, contexts, exchange, storage
from weftline.ops.autograd import tape, walk
from weftline.ops.autograd.tape import Guard
from weftline.ops.graph import programs
from weftline.ops.graph.programs import Graph, Passes
from weftline.ops.graph.tracing import Trace, untraced
from weftline.ops.ndarray import NDArray
from weftline.ops.sym.vertices import CustomVertex, Evaluation, Output, Variable, Vertex


class _Arrays(dict[str, NDArray]):
    """It allows `arrays[name] -= x`, which stores the same array again, and no other change."""

    def __setitem__(self, name: str, array: NDArray) -> None:
        if self.get(name) is not array:
            self._refuse()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("an executor keeps its arrays; write into one, as in arg_dict[name][:] = x")

    __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Executor:
    """Made by `bind` and `simple_bind`. To feed it, write into its arrays: `arg_dict["x"][:] = x`.

    `arg_dict`, `grad_dict` and `aux_dict` are its arrays by name. Each `forward` overwrites the
    same `outputs`, which are zeros before the first.
    """

    __module__ = "weftline.ops.sym"

    def __init__(
        self,
        heads: Sequence[Output],
        order: Sequence[Vertex],
        device: Device,
        arrays: dict[str, NDArray],
        grads: dict[str, NDArray],
        requests: Mapping[str, str],
        states: dict[str, NDArray],
    ) -> None:
        self.arg_dict, self.grad_dict, self.aux_dict = map(_Arrays, (arrays, grads, states))
        self._heads, self._order, self._device = heads, order, device
        wanted = (x for x in grads if requests[x] != "null" and arrays[x].dtype.kind == "f")
        self._requests = {name: requests[name] for name in wanted}
        self._minds_training = any(isinstance(vertex, CustomVertex) for vertex in order)
        self._outputs: list[NDArray] = []
        self._sessions: dict[Vertex, NDArray] = {}
        self._ones: dict[int, NDArray] = {}
        self._refusal: tape.Refusal | None = None
        self._latest: tuple[Passes, list[NDArray], list[Guard]] | None = None
        self._variables = {str(x.label): x.label for x in order if isinstance(x, Variable)}
        self._writers: dict[str, hooks.Label] = {}  # The node that gives each gradient.
        self._passes = {False: self._trace(is_train=False)}
        self._claimed = [0, 0]  # The journal's turn in which each pass last named its arrays.
        if hooks.journal.turn():
            self._claim_for_forward()

    @property
    def outputs(self) -> list[NDArray]:
        """The arrays that `forward` writes, one for each output of the symbol."""
        return [*self._outputs]

    def forward(self, is_train: bool = False, **inputs: Any) -> list[NDArray]:
        """Push the graph, after copying any `inputs` into the arguments of those names."""
        if inputs:
            contexts.unrecorded(self._feed, inputs)
        if self._claimed[0] != hooks.journal.turn():
            self._claim_for_forward()
        mode = bool(is_train) and self._minds_training
        if mode not in self._passes:
            self._passes[mode] = self._trace(is_train=mode)
        passes, self._latest = self._passes[mode], None
        kept = passes.forward.run(())
        if self._requests:
            guarded = [*self.arg_dict.values(), *passes.guarded(kept)]
            self._latest = passes, kept, [*map(Guard.of, guarded)]
        return [*self._outputs]

    def backward(self, out_grads: Any = None) -> None:
        """Push the gradients for the latest `forward`. `out_grads` has one for each output."""
        if not self._requests:
            raise engine.EngineError("backward: no argument has a gradient; bind with args_grad")
        if self._latest is None:
            raise engine.EngineError("backward: there has been no forward")
        passes, kept, guards = self._latest
        given = [None] * len(self._outputs) if out_grads is None else out_grads
        given = given if isinstance(given, list | tuple) else [given]
        if len(given) != len(self._outputs):
            raise ValueError(
                f"backward got {len(given)} gradients for {len(self._outputs)} outputs"
            )
        if self._refusal is not None:
            self._refusal.check()
        for guard in guards:
            guard.check("forward")
        passes.backward([contexts.unrecorded(self._head, *each) for each in enumerate(given)], kept)
        if self._claimed[1] != hooks.journal.turn():
            self._claim_for_backward()

    def _claim_for_forward(self) -> None:
        """Name the arrays in a memory profile, which may have begun after they were made."""
        self._claimed[0] = hooks.journal.turn()
        kinds = {"in_arg": self.arg_dict, "arg_grad": self.grad_dict, "aux_state": self.aux_dict}
        for kind, arrays in kinds.items():
            for name, array in arrays.items():
                compiled.claim(array, hooks.Label(f"{kind}:{name}", like=self._variables[name]))
        for head, output in zip(self._heads, self._outputs, strict=True):
            compiled.claim(output, head.vertex.label)

    def _claim_for_backward(self) -> None:
        self._claimed[1] = hooks.journal.turn()
        for name, label in self._writers.items():
            compiled.claim(self.grad_dict[name], label)
        for position, ones in self._ones.items():
            label = self._heads[position].vertex.label
            compiled.claim(ones, hooks.Label(f"{label}_head_grad", like=label))

    def _feed(self, inputs: Mapping[str, Any]) -> None:
        arrays = {}
        for name, value in inputs.items():
            if name not in self.arg_dict:
                raise TypeError(f"forward: {name!r} is not among the arguments {[*self.arg_dict]}")
            bound = self.arg_dict[name]
            arrays[name] = value if exchange.is_array(value) else ops.array(value, bound.dtype)
            if arrays[name].shape != bound.shape:
                raise ValueError(
                    f"forward: {name} has shape {arrays[name].shape}, not {bound.shape}"
                )
        for name, array in arrays.items():
            array.copyto(self.arg_dict[name])

    def _head(self, position: int, given: Any) -> NDArray:
        if given is not None:
            return walk.head_gradient(self._outputs[position], given)
        if position not in self._ones:
            self._ones[position] = untraced(ops.ones_like, self._outputs[position])
        return self._ones[position]

    def _trace(self, *, is_train: bool) -> Passes:
        """The arrays are seen through views, so that their own histories play no part."""
        arrays = {name: x.detach() for name, x in (self.arg_dict | self.aux_dict).items()}
        for name, request in self._requests.items():
            untraced(tape.attach, arrays[name], self.grad_dict[name], request)
        modes = {contexts.recording: True if self._requests else None, contexts.training: is_train}
        with Trace() as trace:
            evaluation = Evaluation(trace, self._device, arrays, self._sessions)
            with contexts.Setting(modes):  # type: ignore[arg-type]
                evaluation.run(self._order)
            results = [evaluation[head] for head in self._heads]
            self._outputs = self._outputs or [*map(_unwritten_zeros, results)]
            with contexts.Setting({contexts.recording: None}):
                for head, result, output in zip(self._heads, results, self._outputs, strict=True):
                    label = head.vertex.label
                    with trace.naming(hooks.Label(f"{label}_output", like=label)):
                        result.copyto(output)
                forward = Graph(trace.cut(), [], [])
                backward = self._differentiate(trace, arrays, results)
        return Passes(forward, backward)

    def _differentiate(
        self, trace: Trace, arrays: Mapping[str, NDArray], results: Sequence[NDArray]
    ) -> Graph:
        heads = [trace.input(programs.head_layout(each)) for each in self._outputs]
        pairs = [(x, head) for x, head in zip(map(tape.link_of, results), heads, strict=True) if x]
        try:
            totals = walk.propagate([x for x, _ in pairs], [head for _, head in pairs], trace.since)
        except engine.EngineError as error:  # It is no error unless `backward` is called.
            self._refusal = tape.Refusal(str(error))
            return Graph([], [], [])
        # An NDArray that a symbol holds is a constant, whatever history it has.
        nodes, leaves = trace.cut(), {tape.leaf_of(array): name for name, array in arrays.items()}
        makers = {node.result.buffer: node.label for node in nodes}
        for source, total in totals.items():
            if (name := leaves.get(source[0])) is not None:  # type: ignore[call-overload]
                label = hooks.Label(f"{name}_backward", like=self._variables[name])
                self._writers[name] = (
                    label if total is None else makers.get(trace.ref(total).buffer, label)
                )
                with trace.naming(label):
                    walk.store({source: total})
        return Graph([*nodes, *trace.cut()], [trace.ref(each).buffer for each in heads], [])


def _unwritten_zeros(like: NDArray) -> NDArray:
    """No operator has written it, so it has no value if the first that should do so fails."""
    array = storage.allocate(programs.head_layout(like), "output")
    exchange.clear(array)
    return array
