import os
import signal
import tempfile

collect_ignore = ["gpu"]  # Those run when named, in a process of their own.


def pytest_configure(config):
    """Keep the run, child processes included, off the user's cache and settings."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts deaf to it.
    if hasattr(config, "workerinput"):  # One of pytest-xdist's processes, which inherit all this.
        return
    for name in [name for name in os.environ if name.startswith("WEFTLINE_")]:
        del os.environ[name]
    os.environ.pop("OMP_NUM_THREADS", None)
    folder = tempfile.TemporaryDirectory(prefix="weftline-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["WEFTLINE_CACHE_DIR"] = folder.name
