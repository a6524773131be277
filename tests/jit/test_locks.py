"""The lock that the main thread may take, against real signals."""

from tests.children import run_script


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
