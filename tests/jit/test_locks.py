"""The ways to lock and to wake that the main thread may use."""

from tests.children import run_script
from tests.engine.harness import TIMEOUT, in_thread
from weftline.jit.locks import Bell, RLock, try_under


def test_trying_a_lock_acts_only_if_it_is_free():
    lock, acts = RLock(), []
    assert try_under(lock, 0, acts.append, "free")
    with lock:
        assert try_under(lock, 0, acts.append, "its own")
        assert not in_thread(try_under, lock, 0, acts.append, "another's").result(TIMEOUT)
    assert in_thread(try_under, lock, 0, acts.append, "free again").result(TIMEOUT)
    assert acts == ["free", "free again"]


def test_a_bell_is_heard_once_however_often_it_rang():
    bell = Bell()
    assert not bell.wait(0)
    bell.ring()
    bell.ring()
    assert [bell.wait(0), bell.wait(0)] == [True, False]


def test_ctrl_c_in_a_with_statement_leaves_the_lock_as_it_was():
    run_script(
        """
        import contextlib, signal
        from weftline.jit.locks import RLock

        def depth_after_ctrl_c(lock, delay):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    with lock:
                        pass
            depth = 0
            while lock._is_owned():
                lock.release()
                depth += 1
            return depth

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for step in range(1000):
            lock, depth = RLock(), step % 2
            if depth:
                lock.acquire()
            assert depth_after_ctrl_c(lock, 1e-5 + step * 1e-7) == depth
        """
    )
