"""The lists of engines and of threads may grow, on another thread, while they are being read."""

import textwrap

from tests.children import run_script

GROWING = """
import sys, threading, weakref
from weftline import engine

kept = []

def cut_in(frame, event, argument):
    if frame.f_code.co_filename == weakref.__file__ and len(kept) < 20:
        grow()
        return cut_in
"""


def run_while_growing(script):
    """It defines `grow`, which `cut_in` calls at each line of a weak container's code."""
    return run_script(GROWING + textwrap.dedent(script))


def test_engines_that_are_made_during_the_exit_do_not_cut_it_short():
    child = run_while_growing(
        """
        import atexit
        def grow():
            kept.append(engine.Engine())
        engine.push(lambda: 1 / 0)
        atexit.register(sys.settrace, cut_in)
        """
    )
    assert "ZeroDivisionError" in child.stderr and "changed size" not in child.stderr


def test_threads_that_first_push_while_their_names_are_read_do_not_fail_that():
    child = run_while_growing(
        """
        def grow():
            kept.append(thread := threading.Thread(target=engine.push, args=[int]))
            thread.start(), thread.join()
        engine.push(int)
        sys.settrace(cut_in)
        names = engine.hooks.journal.thread_names()
        sys.settrace(None)
        print("MainThread" in names.values())
        """
    )
    assert child.stdout == "True\n"


def test_a_thread_that_is_false_still_has_its_name():
    child = run_script(
        """
        import threading
        from weftline import engine

        class Inbox(threading.Thread):
            def __len__(self):
                return 0

        thread = Inbox(target=engine.push, args=[int], name="inbox")
        thread.start(), thread.join()
        print("inbox" in engine.hooks.journal.thread_names().values())
        """
    )
    assert child.stdout == "True\n"
