"""Training a perceptron with one hidden layer, by plain gradient descent on a cross-entropy."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from weftline import ops
from weftline.ops import autograd
from weftline.tools.bench.expressions import Library
from weftline.tools.bench.harness import Round, WrongResult

_BATCH, _WIDTHS, _RATE = 32, (64, 128, 10), 0.01


class Problem:
    """A batch, the first parameters, and those that NumPy reaches after so many steps."""

    def __init__(self, steps: int) -> None:
        inputs, hidden, classes = _WIDTHS
        generator = np.random.default_rng(0)
        self.steps = steps
        self.x = generator.standard_normal((_BATCH, inputs), np.float32)
        self.labels = generator.integers(classes, size=_BATCH)
        self.one_hot = np.eye(classes, dtype=np.float32)[self.labels]
        shapes = (inputs, hidden), (hidden,), (hidden, classes), (classes,)
        self.first = [0.1 * generator.standard_normal(shape, np.float32) for shape in shapes]
        self.last = [each.copy() for each in self.first]
        for _ in range(steps):
            self._descend(*self.last)

    def save(self, path: Path) -> Path:
        arrays = {"x": self.x, "labels": self.labels, "rate": _RATE, "last": self.last[0]}
        np.savez(path, *self.first, **arrays)  # type: ignore[arg-type]
        return path

    def ours(self, *, waits: bool) -> Round:
        parameters: list[Any] = [*map(ops.array, self.first)]
        x, one_hot = ops.array(self.x), ops.array(self.one_hot)
        for each in parameters:
            each.attach_grad()

        @ops.compile
        def step(x: ops.NDArray, one_hot: ops.NDArray) -> ops.NDArray:
            w1, b1, w2, b2 = parameters
            with autograd.record():
                scores = ops.relu(x @ w1 + b1) @ w2 + b2
                loss: ops.NDArray = -(ops.log_softmax(scores) * one_hot).sum() / _BATCH
            loss.backward()
            for each in parameters:
                each -= _RATE * each.grad
            return loss

        def restart() -> None:
            for each, first in zip(parameters, self.first, strict=True):
                each[...] = first

        return self._rounds(lambda: step(x, one_hot), restart, ops.waitall, parameters, waits)

    def in_torch(self, library: Library, *, waits: bool) -> Round:
        torch = library.module
        parameters = [torch.tensor(each, requires_grad=True) for each in self.first]
        values = [each.detach() for each in parameters]
        x, labels = torch.tensor(self.x), torch.tensor(self.labels)

        def step() -> Any:
            w1, b1, w2, b2 = parameters
            scores = torch.addmm(b2, torch.addmm(b1, x, w1).relu(), w2)
            loss = torch.nn.functional.cross_entropy(scores, labels)
            for each, gradient in zip(values, torch.autograd.grad(loss, parameters), strict=True):
                each.sub_(gradient, alpha=_RATE)
            return loss

        def restart() -> None:
            for each, first in zip(values, self.first, strict=True):
                each.copy_(torch.from_numpy(first))

        return self._rounds(step, restart, lambda: None, values, waits)

    def _rounds(
        self,
        step: Callable[[], Any],
        restart: Callable[[], None],
        finish: Callable[[], None],
        parameters: list[Any],
        waits: bool,
    ) -> Round:
        def take_round() -> float:
            restart()
            finish()
            started = time.perf_counter()
            for _ in range(self.steps):
                loss = step()
                if waits:
                    loss.item()
            finish()
            seconds = time.perf_counter() - started
            for got, expected in zip(parameters, self.last, strict=True):
                if not np.allclose(np.from_dlpack(got), expected, atol=1e-3):
                    raise WrongResult("the parameters are not those that NumPy reaches")
            return seconds / self.steps

        return take_round

    def _descend(self, w1: Any, b1: Any, w2: Any, b2: Any) -> None:
        hidden = np.maximum(self.x @ w1 + b1, 0)
        powers = np.exp(hidden @ w2 + b2)
        outer = _RATE * (powers / powers.sum(1, keepdims=True) - self.one_hot) / _BATCH
        inner = outer @ w2.T * (hidden > 0)
        w1 -= self.x.T @ inner
        b1 -= inner.sum(0)
        w2 -= hidden.T @ outer
        b2 -= outer.sum(0)
