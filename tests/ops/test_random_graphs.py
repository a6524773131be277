"""A random program does the same compiled as it does eagerly. `OPS_TEST_EFFORT` runs more."""

import contextlib
import functools
import random

import numpy as np
import pytest

from tests.ops.operands import EFFORT, WRITABLE_FORMS, small_values
from weftline import ops
from weftline.ops import autograd
from weftline.ops.autograd import tape

SHAPES = [(4, 4), (4, 4), (4, 4), (4,), (4, 1), (2, 2, 4), (16,), (2, 8), (), (1, 4)]
UNARY = [ops.negative, ops.abs, ops.relu, ops.sin, ops.square, ops.copy]
ARITHMETIC = [*[ops.add, ops.subtract, ops.multiply] * 3, ops.maximum, ops.mod]
BINARY = [*ARITHMETIC, ops.greater, ops.divide]
NUMBERS = [2, -1, 0.5, 3, 0.0, -0.0, True]
DTYPES = ["float64", "float64", "float32", "int64", "bool"]


class Program:
    """Its choices depend on the seed and on layouts alone, so a trace makes the same ones."""

    def __init__(self, seed, given):
        self.random, self.given, self.values = random.Random(seed), given, [*given]
        self.log = []

    def run(self, length):
        kinds = [self.binary] * 5 + [self.unary, self.view, self.write] * 3
        kinds += [self.reduce, self.reduce, self.repeat, self.cast, self.opaque, self.create]
        for _ in range(length):
            kind = self.one_of(kinds)
            with contextlib.suppress(ValueError, TypeError, IndexError):  # Operands do not fit.
                self.values.append(kind())
                self.log.append((kind.__name__, self.values[-1].shape, self.values[-1].dtype))

    def one_of(self, options):
        return self.random.choice(options)

    def pick(self):
        return self.one_of(self.values[self.one_of([-1, -1, -3, 0, 0]) :])

    def pick_for(self, x):
        """Something that broadcasts to it."""
        fitting = [
            y
            for y in self.values
            if y.ndim <= x.ndim
            and all(n in (1, m) for n, m in zip(y.shape[::-1], x.shape[::-1], strict=False))
        ]
        is_number = not fitting or self.random.random() < 0.2
        return self.one_of(NUMBERS if is_number else fitting[self.one_of([-2, 0]) :])

    def key_for(self, x):
        parts = [slice(None), slice(None), slice(None, None, -1), slice(1, None), slice(-1), 0]
        return (*(self.one_of([*parts, slice(None, None, 2)]) for _ in x.shape), ...)

    def unary(self):
        return self.one_of([*UNARY, lambda x: x**2, lambda x: x.clip(-1, 2)])(self.pick())

    def binary(self):
        x = self.pick()
        operands = self.random.sample([x, self.pick_for(x)], 2)
        if self.random.random() < 0.1:
            return ops.where(self.pick_for(x), *operands)
        return self.one_of(BINARY)(*operands)

    def repeat(self):
        """The same call twice, perhaps with a write in between."""
        x = self.pick()
        call = functools.partial(self.one_of(BINARY), x, self.pick_for(x))
        self.values.append(call())
        if self.one_of([False, True]):
            self.write()
        return call()

    def cast(self):
        return self.pick().clip(-99, 99).astype(self.one_of(DTYPES))

    def view(self):
        x = self.pick()
        views = [
            lambda: x.transpose(self.random.sample(range(x.ndim), x.ndim)),
            lambda: x.T,
            lambda: x.reshape(self.one_of([-1, (4, -1), (-1, 2), (2, -1, 2), (-1, 1)])),
            lambda: x[self.key_for(x)],
            lambda: ops.broadcast_to(x, self.one_of([(4, 4), (2, *x.shape)])),
            x.detach,
        ]
        return self.one_of(views)()

    def reduce(self):
        x = self.pick()
        axes = tuple(at for at in range(x.ndim) if self.random.random() < 0.6)
        reduction = self.one_of([ops.sum, ops.sum, ops.max, ops.min, ops.mean, ops.any])
        return reduction(x, axes, keepdims=self.one_of([False, True]))

    def opaque(self):
        """Kernels that nothing is fused into."""
        x = self.pick()
        calls = [
            lambda: x @ self.one_of([x.T, self.pick()]),
            lambda: ops.concatenate([x, self.one_of([x, self.pick()])]),
            lambda: ops.take(x, [0, -1, 0, 0], axis=0) if x.size else x,
            lambda: x.cumsum(-1),
        ]
        result = self.one_of(calls)()
        return self.assigned(result) if self.one_of([False, True]) else result

    def create(self):
        shape = self.one_of(SHAPES)
        calls = [
            lambda: ops.random.randint(-3, 4, shape).astype("float64"),
            lambda: self.assigned(ops.random.uniform(0, 1, shape, "float64")),
            lambda: ops.full(shape, 1.5, "float64"),
            lambda: ops.array(np.ones(shape)),
        ]
        return self.one_of(calls)()

    def assigned(self, value):
        fitting = [x for x in self.values if x.shape == value.shape]
        return value.copyto(self.target(self.one_of(fitting)))

    def target(self, x):
        """A recorded write may not be to an array from outside."""
        return x.copy() if autograd.is_recording() else x

    def write(self):
        whole = self.target(self.one_of([self.pick(), self.one_of(self.values)]))
        key = self.key_for(whole)
        x = whole if autograd.is_recording() else self.one_of([whole, whole, whole.T, whole[key]])
        writes = [
            lambda: self.one_of(ARITHMETIC)(x, self.pick_for(x), out=x),
            lambda: self.one_of(ARITHMETIC)(self.pick_for(x), self.pick_for(x), out=x),
            lambda: x.__setitem__(..., self.pick_for(x)),
            lambda: whole.__setitem__(key, self.pick_for(whole[key])),
            lambda: whole.__setitem__([0, -1], self.pick_for(whole[0, ...])),
        ]
        self.one_of(writes)()
        return whole

    def results(self):
        return [self.values[-1], *(self.pick() for _ in range(self.one_of([0, 1, 3])))]


def make_arrays(seed, has_gradients):
    """Three arguments and two arrays for a closure. At times two of them share their memory."""
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    forms = ["own"] * 6 + ["transposed", "reversed", "shared", "sliced"]
    arrays = [
        WRITABLE_FORMS[choose(forms)](small_values(rng, choose(SHAPES), "float64"))
        for _ in range(5)
    ]
    for each in arrays if has_gradients else ():
        if request := choose(["write", "write", "add", "null", None]):
            each.attach_grad(request)
    if choose(range(4)) == 0:
        x = choose(arrays)
        arrays[choose(range(5))] = choose([x, x.T, x[..., None]])
    return arrays


def observe(seed, mode, wrap):
    """All that two calls give and leave behind."""
    arrays, logs, seen = make_arrays(seed, mode != "unrecorded"), [], []

    @wrap
    def function(*arguments):
        program = Program(seed, [*arguments, *arrays[3:]])
        logs.append(program.log)
        if mode == "backward inside":
            with autograd.record():
                program.run(3 + seed % 12)
            differentiate(program.results())
            program.values = [x.detach() for x in program.values]
            program.values += [x.grad for x in program.given if x.grad is not None]
        program.run(3 + seed % (6 if mode == "backward inside" else 20))
        return program.results()

    ops.random.seed(seed)
    for call in range(2):
        with autograd.record() if mode == "backward outside" else contextlib.nullcontext():
            first = arrays[0] * 2 if mode == "backward outside" and seed % 2 else arrays[0]
            results = function(first, *arrays[1:3])
        if mode == "backward outside":
            differentiate(results[: 1 + 3 * call])
        grads = [x.grad for x in arrays if x.grad is not None]
        seen += [x.asnumpy() for x in (*results, *arrays, *grads, ops.random.randint(1000))]
    return logs[0], seen


def differentiate(results):
    heads = [each for each in results if tape.link_of(each)]
    weights = [ops.arange(each.size).reshape(each.shape) % 3 - 0.5 for each in heads]
    autograd.backward(heads, weights)


def compare(seed, mode):
    log, expected = observe(seed, mode, lambda function: function)
    traced_log, got = observe(seed, mode, ops.compile)
    assert traced_log == log
    for ours, theirs in zip(got, expected, strict=True):
        tolerance = 1e-9 if all(dtype != "float32" for *_, dtype in log) else 1e-4
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("mode", ["unrecorded", "backward outside", "backward inside"])
@pytest.mark.parametrize("seed", range(5 * EFFORT))
def test_a_random_program_gives_and_leaves_the_same_when_compiled(seed, mode):
    compare(seed, mode)
