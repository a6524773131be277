"""The stress scenarios, with their kernels on two cards.

The suite keeps its data in the host's memory, so the double lets kernels reach that.
"""

import functools
import os
import random
import sys
from typing import cast

import pytest

from tests.engine.harness import TIMEOUT, in_thread
from weftline import jit
from weftline.engine import gpu, hooks
from weftline.jit.lowlevel import fixed_kernel
from weftline.tools.stress import flood, operators, scenarios, workload
from weftline.tools.stress.generator import Sizes
from weftline.tools.stress.history import Violation
from weftline.tools.stress.language import Program, Push
from weftline.tools.stress.workload import Task

ROUNDS = 8 * int(os.environ.get("OPS_TEST_EFFORT", "1"))


@jit.function
def work(address):
    task = cast(Task, address)
    workload.enter(task)
    digest = workload.fold(task, 0)
    workload.leave(task)
    return digest


def flying(address: int):
    for _ in jit.prange(1):
        work(address)


def answering(address: int):
    digest = 0
    for _ in jit.prange(1):
        digest += work(address)
    return digest


def failing(address: int):
    for _ in jit.prange(1):
        work(address)
        raise ValueError("injected")


@functools.cache
def compiled_for(index, function):
    return fixed_kernel(function, hooks.card_of(gpu(index)))


@pytest.fixture(autouse=True)
def _kernels_run_on_cards(monkeypatch, double):
    double.reaches_host, parent = True, os.getpid()
    push, prepare = operators.Launcher.push, flood._prepare
    for index in range(2):  # Now, since the suite counts on pushes that do not compile.
        for function in (flying, answering, failing):
            compiled_for(index, function).bind(0)

    def kernel_for(operator, address):
        if operator.kind not in ("kernel", "bound kernel") or os.getpid() != parent:
            return None
        function = failing if operator.fails else answering if operator.future else flying
        return compiled_for(operator.device % 2, function).bind(address)

    def push_to_card(self, operator, reads, writes, *rest):
        kernel = kernel_for(operator, self._memory.addresses[operator.number])
        if kernel is None:
            return push(self, operator, reads, writes, *rest)
        options = operators.options_of(operator) | {"device": gpu(operator.device % 2)}
        verb = self._engine.submit if operator.future else self._engine.push
        return verb(kernel, reads, writes, **options)

    def prepare_for_card(operator, address, tokens):
        fn, reads, writes, name, device, *rest = prepare(operator, address, tokens)
        if kernel := kernel_for(operator, address):
            fn, device = kernel, gpu(operator.device % 2)
        return fn, reads, writes, name, device, *rest

    monkeypatch.setattr(operators.Launcher, "push", push_to_card)
    monkeypatch.setattr(flood, "_prepare", prepare_for_card)


@pytest.mark.parametrize("name", ["model", "naive", "shuffle", "racing", "chaos"])
def test_random_programs_keep_the_contract(name, double, monkeypatch):
    def unless_ctrl_c(unraisable, report=sys.unraisablehook):
        if unraisable.exc_type is not KeyboardInterrupt:  # Python drops one in any finalizer.
            report(unraisable)

    monkeypatch.setattr(sys, "unraisablehook", unless_ctrl_c)
    for seed in range(ROUNDS):
        scenarios.run_case(scenarios.SCENARIOS[name].make(seed, Sizes(None, 3), 0))
    assert double.executed["kernel"] > 10 * ROUNDS


def test_floods_keep_the_contract(double):
    for seed in range(ROUNDS):
        double.longest_delay = random.Random(seed).choice([0, 20])
        flood.run(flood.generate(seed, None, 3, length=5000))
    assert double.calls["cuStreamWaitEvent"] > 100


def test_the_suite_notices_a_missing_wait_for_an_event(double):
    # Lanes have streams of their own. One lane's kernels may well share one, and need no event.
    writers = tuple(
        Push(number, kind="kernel", writes=(0,), lane=lane)
        for number, lane in enumerate(["compute", "priority"])
    )
    double.ignores_waits = True
    with double.hold_next("kernel"):
        outcome = in_thread(scenarios.run_case, Program((writers,)))
        double.await_executed("kernel", 1)  # The second has overtaken the first.
    with pytest.raises(Violation):
        outcome.result(TIMEOUT)
