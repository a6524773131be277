"""A small neural-network framework, and a classifier of handwritten digits made with it.

    python -m weftline.tools.examples.digits
    mpiexec -n 2 python -m weftline.tools.examples.digits

Nothing in a training step waits. Loading, the two devices and the sums over ranks overlap as far as
the arrays that they read and write allow.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin
(1998), from the UCI Machine Learning Repository.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from weftline import engine, ops
from weftline.ops import NDArray, autograd, mpi

Batch = tuple[NDArray, NDArray]  # Images, and their labels as rows of a one among zeros.

PIXELS, CLASSES = 64, 10
EPOCHS, BATCH_SIZE = 20, 120
DEVICES = [engine.cpu(0), engine.cpu(1)]
LOADER = engine.Device("loader")  # A thread of its own, which never holds up compute.


class Dense:
    def __init__(self, inputs: int, outputs: int, device: engine.Device) -> None:
        self.weight = ops.random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs), device=device)
        self.bias = ops.zeros(outputs, device=device)

    def __call__(self, x: NDArray) -> NDArray:
        return ops.add(ops.matmul(x, self.weight), self.bias)


class Network:
    """Dense layers of these widths, with `relu` between them."""

    def __init__(self, widths: Sequence[int], device: engine.Device) -> None:
        self.layers = [Dense(*pair, device) for pair in itertools.pairwise(widths)]
        self.parameters = [each for layer in self.layers for each in (layer.weight, layer.bias)]
        for each in self.parameters:
            each.attach_grad()

    def __call__(self, x: NDArray) -> NDArray:
        for layer in self.layers[:-1]:
            x = ops.relu(layer(x))
        return self.layers[-1](x)


class Trainer:
    """Descent with momentum. It keeps one network's replicas alike on all devices and ranks."""

    def __init__(self, replicas: Sequence[Network], rate: float, momentum: float = 0.9) -> None:
        self.replicas, self.rate, self.momentum = replicas, rate, momentum
        self.twins = [*zip(*(replica.parameters for replica in replicas), strict=True)]
        self.velocities = [ops.zeros_like(each) for each in replicas[0].parameters]
        for first, *others in self.twins:
            mpi.broadcast(first)
            for other in others:
                first.copyto(other)

    def step(self, batches: Sequence[Batch]) -> None:
        """Learn from one batch for each replica."""
        for replica, (images, labels) in zip(self.replicas, batches, strict=True):
            with autograd.record():
                loss = -ops.sum(ops.log_softmax(replica(images)) * labels)
            loss.backward()

        for (first, *others), velocity in zip(self.twins, self.velocities, strict=True):
            gradient = sum((other.grad.to(first.device) for other in others), first.grad)
            mpi.allreduce(gradient)
            velocity[:] = self.momentum * velocity + gradient
            first -= self.rate * velocity
            for other in others:
                first.copyto(other)


class Dataset:
    def __init__(self, images: ArrayLike, labels: ArrayLike) -> None:
        self.images, self.labels = np.asarray(images), np.asarray(labels)

    def load(self, rows: Sequence[int], device: engine.Device) -> Batch:
        """Returns at once. Whatever uses the batch runs when the loader has filled it."""

        def fill(images: np.ndarray, labels: np.ndarray) -> None:
            images[:] = self.images[rows] / 16
            labels[:] = np.eye(CLASSES)[self.labels[rows]]

        images = ops.empty((len(rows), PIXELS), device=device)
        labels = ops.empty((len(rows), CLASSES), device=device)
        engine.push(fill, args=(images, labels), device=LOADER)
        return images, labels

    def steps(self, epoch: int) -> Iterator[list[Batch]]:
        """All ranks shuffle alike, and each takes its devices' shares of every batch."""
        order = np.random.default_rng(epoch).permutation(len(self.labels)).tolist()
        shares, first = mpi.size() * len(DEVICES), mpi.rank() * len(DEVICES)
        for start in range(0, len(order) - BATCH_SIZE + 1, BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            yield [self.load(rows[at::shares], each) for at, each in enumerate(DEVICES, first)]

    def accuracy_of(self, network: Network) -> float:
        images, labels = self.load(range(len(self.labels)), network.parameters[0].device)
        return float(ops.mean(network(images).argmax(axis=1) == labels.argmax(axis=1)))


def read_digits() -> tuple[Dataset, Dataset]:
    """Four fifths to train on, and the rest to test on."""
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise SystemExit("this example needs: pip install 'weftline[examples]'") from None
    images, labels = load_digits(return_X_y=True)
    is_test = np.arange(len(labels)) % 5 == 0
    return Dataset(images[~is_test], labels[~is_test]), Dataset(images[is_test], labels[is_test])


def main() -> None:
    is_first_rank = mpi.rank() == 0
    training, test = read_digits()
    ops.random.seed(0)
    replicas = [Network([PIXELS, 128, CLASSES], device) for device in DEVICES]
    trainer = Trainer(replicas, rate=0.2 / BATCH_SIZE)
    for epoch in range(1, EPOCHS + 1):
        for batches in training.steps(epoch):
            trainer.step(batches)
        if is_first_rank and epoch % 5 == 0:
            print(f"epoch {epoch:2}: test accuracy {test.accuracy_of(replicas[0]):.1%}")
    ops.waitall()


if __name__ == "__main__":
    main()
