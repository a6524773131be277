"""Times array operators one by one, with MXNet's opperf interface. See docs/opperf.md."""

from weftline.tools.opperf.command import add_arguments, run  # noqa: F401  # For `cli.py`.
from weftline.tools.opperf.timing import run_performance_test

__all__ = ["run_performance_test"]
