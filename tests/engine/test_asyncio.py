"""`wait_async` and `async with Group()`."""

import asyncio
import threading

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Blocker, Gate, fail, nothing, reported_by, settle
from weftline.engine import DeadlockError, EngineError, Group, OperatorError, Var


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT))


async def blocked(coroutine):
    """Its task, once that has got as far as it can."""
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    assert not task.done()
    return task


@pytest.fixture
def told_promptly(monkeypatch):
    """A wait that is not told of its end then never looks for itself."""
    monkeypatch.setattr("weftline.engine.awaiting._LOOK_EVERY", 10**12)


def test_other_tasks_run_while_one_waits_for_several_variables(engine, told_promptly):
    async def main():
        x, array = Var(), np.zeros(1)
        gates = [Gate(engine, writes=[x]), Gate(engine, writes=[array])]
        engine.push(array.fill, writes=[array], args=(7,))
        waiting = await blocked(engine.wait_async(x, array))
        gates[0].open()
        await engine.wait_async(x)
        assert not waiting.done()
        gates[1].open()
        await waiting
        return array[0]

    assert run(main()) == 7


def test_only_a_wait_to_write_covers_readers(engine):
    async def main():
        x = Var()
        gate = Gate(engine, reads=[x])
        await engine.wait_async(x)
        waiting = await blocked(engine.wait_async(x, write=True))
        gate.open()
        await waiting

    run(main())


def test_tasks_that_wait_together_each_get_the_failure_which_is_then_reported(engine):
    async def main():
        x = Var()
        gate = Gate(engine, writes=[x])
        tasks = [await blocked(engine.wait_async(x)) for _ in range(3)]
        gate.open(ValueError("boom"))
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        await engine.wait_async(x)
        return [str(error.__cause__) for error in errors]

    assert run(main()) == ["boom"] * 3


def test_a_timeout_explains_itself_and_a_cancelled_wait_loses_no_failure(engine):
    async def main():
        x = Var("x")
        gate = Gate(engine, writes=[x], name="slow")
        with pytest.raises(TimeoutError, match=r"(?s)<Var 'x'>.*'slow'"):
            await engine.wait_async(x, timeout=0.001)
        waiting = await blocked(engine.wait_async(x))
        waiting.cancel()
        await asyncio.wait([waiting])
        return gate

    run(main()).open(ValueError())  # The loop has closed by now.
    assert reported_by(engine.waitall) == ["slow"]


def test_bad_arguments_raise_as_they_do_for_wait(engine):
    with pytest.raises(TypeError):
        run(engine.wait_async("x"))
    with pytest.raises(ValueError, match="timeout"):
        run(engine.wait_async(Var(), timeout=-1))
    with engine.capture(), pytest.raises(EngineError, match="captur"):
        run(engine.wait_async(Var()))


@pytest.mark.parametrize("mode", ["naive", "shuffle"])
def test_the_other_modes_work(open_engine, mode):
    engine, x, log = open_engine(mode=mode), Var(), []

    async def main():
        async with Group():
            engine.push(log.append, writes=[x], args=(1,))
            await engine.wait_async(x)
            log.append(2)
            engine.push(log.append, args=(3,))

    run(main())
    assert log == [1, 2, 3]


@pytest.mark.parametrize("workers", [1], indirect=True)
def test_an_operator_may_await_with_one_worker_and_is_told_of_a_deadlock(engine):
    x, y = Var(), Var()

    async def inside():
        engine.push(nothing, writes=[x])
        await engine.wait_async(x)
        engine.push(nothing, reads=[y], writes=[x])
        with pytest.raises(DeadlockError):
            await engine.wait_async(x)
        return "through"

    assert engine.submit(lambda: run(inside()), writes=[y]).result(TIMEOUT) == "through"


def test_a_wait_ends_though_a_callback_holds_up_the_courier(engine):
    x, entered, release = Var(), threading.Event(), threading.Event()
    first = Gate(engine, writes=[y := Var()])
    future = engine.submit(nothing, reads=[y])
    future.add_done_callback(lambda _: (entered.set(), release.wait(TIMEOUT)))
    first.open()
    assert entered.wait(TIMEOUT)

    async def main():
        gate = Gate(engine, writes=[x])
        waiting = await blocked(engine.wait_async(x))
        gate.open()
        await waiting

    run(main())
    release.set()


def test_leaving_a_group_lets_other_tasks_run_and_raises_its_failures(engine, told_promptly):
    gates = []

    async def request():
        async with Group():
            gates.append(Gate(engine))
            engine.push(fail)

    async def main():
        task = await blocked(request())
        gates[0].open()
        await task

    with pytest.raises(OperatorError, match="boom"):
        run(main())


def test_a_group_raises_the_failure_of_a_future_that_only_its_callback_held(engine, monkeypatch):
    monkeypatch.setattr("weftline.engine.couriers._PATIENCE", TIMEOUT)
    entered, release = threading.Event(), threading.Event()

    def hold_up(future):
        entered.set()
        release.wait(TIMEOUT)

    async def request():
        async with Group():
            gate = Gate(engine, writes=[x := Var()])
            engine.submit(fail, x).add_done_callback(hold_up)
            gate.open()
            assert entered.wait(TIMEOUT)
            asyncio.get_running_loop().call_soon(release.set)

    with pytest.raises(OperatorError, match="boom"):
        run(request())


def test_a_block_that_raises_cancels_the_rest_and_waits_for_what_runs(engine):
    x, blockers, log = Var(), [], []

    async def request():
        async with Group():
            blockers.append(Blocker(engine, writes=[x]))
            engine.push(log.append, reads=[x], args=("ran",))
            raise KeyError("mine")

    async def main():
        task = await blocked(request())
        blockers[0].open()
        await task

    with pytest.raises(KeyError, match="CancelledError"):
        run(main())
    assert log == []


def test_cancelling_the_wait_cancels_the_rest_and_leaves_later_failures_to_waitall(engine):
    x, gates, log = Var(), [], []

    async def request():
        async with Group():
            gates.append(Gate(engine, writes=[x], name="late"))
            gates[0]._done.result(TIMEOUT)
            engine.push(log.append, reads=[x], args=("ran",))

    async def main():
        task = await blocked(request())
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert run(main())
    gates[0].open(ValueError())
    assert (reported_by(engine.waitall), log) == (["late"], [])


def test_in_a_server_a_request_that_fails_or_is_cancelled_leaves_the_others_untouched(engine):
    """All requests have work queued, on one thread, when one fails and another's client leaves."""
    kinds, weights, answered = ["1", "oops", "2", "leave", "3"], Var("weights"), []
    gate = Gate(engine, writes=[weights])

    async def answer(text):
        number, cell = Var(), []
        async with Group():
            engine.push(lambda: cell.append(int(text)), reads=[weights], writes=[number])
            engine.push(lambda: answered.append(text), reads=[number])
            queued.release()
        return cell[0] * 10

    async def serve(reader, writer):
        work = asyncio.create_task(answer((await reader.readline()).decode().strip()))
        hung_up = asyncio.create_task(reader.read())
        await asyncio.wait([work, hung_up], return_when=asyncio.FIRST_COMPLETED)
        work.cancel(), hung_up.cancel()
        (outcome,) = await asyncio.gather(work, return_exceptions=True)
        if isinstance(outcome, asyncio.CancelledError):
            left.set()
        writer.write(str(getattr(outcome, "__cause__", outcome)).encode())
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            address = server.sockets[0].getsockname()
            streams = {kind: await asyncio.open_connection(*address) for kind in kinds}
            for kind, (_, writer) in streams.items():
                writer.write(f"{kind}\n".encode())
                await queued.acquire()
            streams.pop("leave")[1].close()
            await left.wait()
            gate.open()
            replies = [(await reader.read()).decode() for reader, _ in streams.values()]
            for _, writer in streams.values():
                writer.close()
            return replies

    queued, left = asyncio.Semaphore(0), asyncio.Event()
    assert run(main()) == ["10", "invalid literal for int() with base 10: 'oops'", "20", "30"]
    assert sorted(answered) == ["1", "2", "3"]
    engine.waitall(TIMEOUT)


def test_a_failure_in_a_cancelled_tasks_group_is_not_lost(engine):
    async def request():
        async with Group():
            engine.push(fail)
            settle(engine)
            await asyncio.Event().wait()

    async def main():
        task = await blocked(request())
        task.cancel()
        await asyncio.wait([task])

    run(main())
    assert reported_by(engine.waitall) == ["fail"]
