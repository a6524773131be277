"""The double catches what a card would, so that passing on it means something."""

import ctypes
import signal
import subprocess

import numpy as np
import pytest

from tests.engine.test_cuda_header import HEADER, needs_header
from tests.gpu import double as doubles
from tests.gpu.arrays import Array, Driver
from tests.gpu.double import assembling
from weftline import jit
from weftline.engine import EngineError, gpu
from weftline.engine.cuda import loading

pytestmark = pytest.mark.usefixtures("double")


@jit.kernel
def first_items(x, count):
    total = 0.0
    for i in jit.prange(count):
        total += x[i]
    return total


@jit.kernel
def take_tickets(counter, tickets):
    for i in jit.prange(tickets.shape[0]):
        tickets[i] = counter[0]
        counter[i - i] += 1


@pytest.fixture
def driver(card):
    return Driver(card)


@needs_header
def test_its_signatures_are_those_of_the_toolkit():
    command = [*doubles.COMPILE, "-fsyntax-only", "-include", HEADER, *doubles.SOURCES]
    subprocess.run(command, check=True)


def test_calls_need_the_right_context_and_known_handles(driver):
    with pytest.raises(EngineError, match="INVALID_CONTEXT"):
        loading.ask("cuMemAlloc_v2", ctypes.c_uint64, 8)
    for stream in (Driver(gpu(1)).stream, driver.ask("cuEventCreate", 2), 12345):
        with pytest.raises(EngineError, match="INVALID_HANDLE"):
            driver.call("cuStreamSynchronize", stream)


def test_memory_starts_as_garbage_and_runs_out(driver, double):
    before = double.bytes_in_use()
    double.memory_limit = before + 100
    address = driver.ask("cuMemAlloc_v2", 64)
    assert driver.read(address, 64).all()
    with pytest.raises(MemoryError):
        driver.ask("cuMemAlloc_v2", 64)
    driver.call("cuMemFree_v2", address)
    assert double.bytes_in_use() == before


@pytest.mark.parametrize("where", ["host", "other card", "freed", "null", "too short", "odd"])
def test_a_bad_pointer_kills_the_context_only_if_followed(engine, driver, double, where):
    host, own = np.ones(4), driver.ask("cuMemAlloc_v2", 40)
    address = {
        "host": host.ctypes.data,
        "other card": Driver(gpu(1)).array(host).address,
        "freed": own,
        "null": 8,
        "too short": own + 16,
        "odd": own + 4,
    }[where]
    if where == "freed":
        driver.call("cuMemFree_v2", own)
    x, error = Array(driver, address, (4,), float), "MISALIGNED" if where == "odd" else "ILLEGAL"
    assert engine.submit(first_items, args=[x, 0]).result() == 0
    with pytest.raises(EngineError, match=error):
        engine.submit(first_items, args=[x, 4]).result()
    with pytest.raises(EngineError, match=error):
        driver.ask("cuMemAlloc_v2", 8)
    assert double.error(1) == 0


def test_a_copy_needs_pinned_memory_and_reads_it_late(driver, double):
    address, stage = driver.ask("cuMemAlloc_v2", 4), driver.pinned(4)
    with pytest.raises(EngineError, match="INVALID_VALUE"):
        driver.call("cuMemcpyHtoDAsync_v2", address, np.ones(1).ctypes.data, 4, driver.stream)
    with double.hold("upload"):
        driver.call("cuMemcpyHtoDAsync_v2", address, stage.ctypes.data, 4, driver.stream)
        double.await_held()
        stage[:] = 9
    assert list(driver.read(address, 4)) == [9] * 4


@pytest.mark.parametrize("ignores_waits", [False, True])
def test_only_an_event_orders_two_streams(driver, double, ignores_waits):
    address, event = driver.ask("cuMemAlloc_v2", 1), driver.ask("cuEventCreate", 2)
    early, late = driver.new_stream(), driver.new_stream()
    double.ignores_waits = ignores_waits
    with double.hold_next("fill"):
        driver.call("cuMemsetD8Async", address, 1, 1, early)
        driver.call("cuEventRecord", event, early)
        with pytest.raises(EngineError, match="NOT_READY"):
            driver.call("cuEventQuery", event)
        driver.call("cuStreamWaitEvent", late, event, 0)
        driver.call("cuEventRecord", event, driver.stream)  # Too late to change that wait.
        driver.call("cuMemsetD8Async", address, 2, 1, late)
        if ignores_waits:
            double.await_executed("fill", 1)
    driver.call("cuCtxSynchronize")
    assert driver.read(address, 1)[0] == (1 if ignores_waits else 2)


def test_threads_run_once_each_in_a_scrambled_order(engine, driver):
    counter, tickets = driver.array(np.zeros(1, int)), driver.array(np.zeros(1000, int))
    engine.submit(take_tickets, args=[counter, tickets]).result()
    assert list(tickets.read()) != sorted(tickets.read()) == list(range(1000))


def test_a_planted_failure_comes_once(driver, double):
    double.fail("cuCtxSynchronize", 999, nth=2)
    driver.call("cuCtxSynchronize")
    with pytest.raises(EngineError, match="CUDA_ERROR_UNKNOWN"):
        driver.call("cuCtxSynchronize")
    driver.call("cuCtxSynchronize")
    assert double.calls["cuCtxSynchronize"] == 3


def test_the_host_cannot_follow_an_address_on_the_card(run_child):
    script = """
        import ctypes, resource
        from tests.gpu.arrays import Driver, engine

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        address = Driver(engine.gpu(0)).ask("cuMemAlloc_v2", 8)
        print("allocated", flush=True)
        ctypes.string_at(address, 8)
    """
    assert run_child(script, status=-signal.SIGSEGV).stdout == "allocated\n"


def test_a_call_after_a_fork_aborts(run_child):
    script = """
        import os, resource
        from weftline.engine.cuda import loading

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        assert loading.count_cards() == 1
        if os.fork() == 0:
            loading.call("cuInit", 0)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    child = run_child(script, capabilities=[75])
    assert int(child.stdout) == -signal.SIGABRT
    assert "forked" in child.stderr


@pytest.mark.skipif(assembling.PTXAS is None, reason="ptxas is not installed")
def test_the_assembler_refuses_bad_ptx(tmp_path):
    ptx, path = first_items.inspect(np.ones(1), 1, target="sm_80").assembly, tmp_path / "a.ptx"
    path.write_text(ptx)
    assert not assembling.complaint_about(path, "sm_80")
    path.write_text(ptx.replace("ld.param", "ld.nowhere"))
    assert "nowhere" in assembling.complaint_about(path, "sm_80")
