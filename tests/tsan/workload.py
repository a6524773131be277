"""A mix of everything that the core does, from several threads, through the public API.

Most operators are kernels. Their workers never take the GIL, which would order the very accesses
that the sanitizer is there to judge.
"""

import argparse
import contextlib
import math
import random
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np

from weftline import engine, jit, profiler

PUSHERS, WORKERS, ACTIONS = 3, 3, 400
SHARED_ARRAYS, LENGTH = 4, 20_000


@jit.kernel
def increment(x):
    x[0] += 1


@jit.kernel
def add_first(source, target):
    target[1] += source[0]


@jit.kernel
def first_of(x):
    return x[0]


@jit.kernel
def add_roots(x):
    for i in jit.prange(2, len(x)):
        x[i] += math.sqrt(i)


@jit.kernel
def overrun(x):
    for i in jit.prange(2 * len(x)):
        x[i] = i


class Pusher:
    """One thread's actions. The `shared` arrays are never poisoned, so their counts are exact."""

    def __init__(self, runner, shared, seed):
        self.engine, self.shared, self.random = runner, shared, random.Random(seed)
        self.increments = 0

    def run(self):
        actions = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        for _ in range(ACTIONS):
            self.random.choice(actions)()
        return self.increments

    def array(self):
        return self.random.choice(self.shared)

    def placement(self):
        return self.random.choice(
            [{}, {}, {"lane": "copy"}, {"device": engine.cpu(1)}, {"priority": 1}, {"priority": -1}]
        )

    def do_kernels(self):
        for _ in range(self.random.randrange(40)):
            self.engine.push(increment, args=(self.array(),), **self.placement())
            self.engine.push(add_first, args=(self.array(), self.array()), **self.placement())
            self.increments += 1

    def do_parallel_loops(self):
        """Waiting for each makes this thread a guest."""
        own = np.zeros(LENGTH)
        with (
            engine.tuner.force("parallel")
            if self.random.random() < 0.5
            else contextlib.nullcontext()
        ):
            for _ in range(4):
                self.engine.push(add_roots, args=(own,))
                self.engine.wait(own)
        assert own[4] == 8

    def do_nested_push(self):
        array = self.array()
        self.engine.push(lambda: self.engine.push(increment, args=(array,)), **self.placement())
        self.increments += 1

    def do_asynchronous(self):
        def start(done):
            threading.Thread(target=done).start()

        self.engine.push_async(start, reads=[self.array()], writes=[self.array()])

    def do_failures(self):
        one, other, both = np.zeros(64), np.zeros(64), np.zeros(64)
        self.engine.push(overrun, args=(one,))
        self.engine.push(lambda: 1 / 0, writes=[other])
        self.engine.push(add_first, args=(one, both), **self.placement())
        self.engine.push(add_first, args=(other, both), **self.placement())
        with contextlib.suppress(engine.OperatorError):
            self.engine.wait(both)
        self.engine.push(increment, args=(both,))

    def do_wait(self):
        timeout, write = self.random.choice([None, 0, 1e-4]), self.random.random() < 0.5
        with contextlib.suppress(TimeoutError):
            self.engine.wait(self.array(), self.array(), write=write, timeout=timeout)

    def do_waitall(self):
        with contextlib.suppress(TimeoutError, engine.OperatorError, engine.CancelledError):
            self.engine.waitall(timeout=self.random.choice([None, 0, 1e-4]))

    def do_deletion(self):
        variable = engine.Var()
        self.engine.push(add_first, [variable], args=(self.array(), self.array()))
        self.engine.delete(variable, self.engine.stats)

    def do_group(self):
        own = np.zeros(2)
        with contextlib.suppress(engine.CancelledError), engine.Group() as group:
            self.engine.push(lambda: self.engine.push(increment, args=(own,)))
            for _ in range(10):
                self.engine.push(add_first, args=(self.array(), own), **self.placement())
            if self.random.random() < 0.5:
                group.cancel()

    def do_futures(self):
        first = self.engine.submit(first_of, args=(self.array(),), **self.placement())
        second = self.engine.submit(abs, args=(first,))
        if self.random.random() < 0.5:
            self.random.choice([first, second]).cancel()
        with contextlib.suppress(CancelledError, engine.EngineError):
            second.result()

    def do_wait_in_an_operator(self):
        def push_and_wait(own):
            self.engine.push(own.append, writes=[variable], args=(1,))
            self.engine.wait(variable)
            assert own == [1]

        variable = engine.Var()
        self.engine.submit(push_and_wait, args=([],)).result()

    def do_replay(self):
        with self.engine.capture() as graph:
            self.engine.push(increment, args=(self.array(),))
            self.engine.push(add_first, args=(self.array(), self.array()))
        for _ in range(3):
            graph.replay()
            self.increments += 1

    def do_partition(self):
        own = np.zeros(4)
        self.engine.push(increment, args=(own,))
        engine.partition(own, (2,))
        self.engine.push(add_first, args=(own[:2], own[2:]))
        self.engine.wait(own)
        assert own[3] == 1

    def do_profile(self):
        """The journal is turned on and off, and read, while other threads write to it."""
        with profiler.profile(max_events=1000) as profile:
            self.do_parallel_loops()
            assert profile.events or profile.dropped

    def do_census(self):
        self.engine.pending()


def cancel_everything(runner):
    """The cancelling meets operators at every stage."""
    arrays = [np.zeros(1) for _ in range(2 * WORKERS)]
    for _ in range(20):
        for array in arrays * 20:
            runner.push(increment, args=(array,))
        runner.cancel()
        with contextlib.suppress(engine.EngineError):
            runner.waitall()


def run_round(number):
    shared = [np.zeros(2) for _ in range(SHARED_ARRAYS)]
    limit = 50 if number % 2 else None
    with engine.Engine(workers=WORKERS, max_pending=limit) as runner:
        pushers = [Pusher(runner, shared, number * PUSHERS + each) for each in range(PUSHERS)]
        with ThreadPoolExecutor(PUSHERS) as threads:
            increments = sum(threads.map(Pusher.run, pushers))
        runner.push(increment, args=(np.zeros(1),))
        time.sleep(0.1)  # The janitor reclaims that one, and parks.
        with contextlib.suppress(engine.EngineError):
            runner.waitall()
        assert sum(array[0] for array in shared) == increments
        cancel_everything(runner)
        return runner.stats()["pushed"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="each has an engine of its own")
    print(sum(map(run_round, range(parser.parse_args().rounds))), "operators")
