"""An error at run time reads as it would from Python: type, message, and the user's lines."""

import traceback

import numpy as np
import pytest

from tests.jit.loading import load
from weftline import jit
from weftline.jit import abi


def failure(function, *arguments):
    """The exception, and the name and text of each frame in this file below the call."""
    try:
        function(*arguments)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        return error, [(x.name, x.line) for x in frames if x.filename == __file__]
    pytest.fail("nothing was raised")


class Rejected(Exception):
    pass


@jit.function
def corner(m, column):
    return m[0, column]


@jit.function
def checked(m, column):
    if column == 100:
        raise Rejected("too round")
    assert column != 101, "too odd"
    return corner(m, column)


@jit.kernel
def total(m, column, step):
    result = 0.0
    for _ in jit.prange(0, 5000, step):
        result += checked(m, column)
    return result


@pytest.mark.parametrize("column", [3, -4, 2**62, 100, 101])
def test_the_error_and_its_frames_are_those_of_python(column):
    found, frames = failure(total, np.zeros((2, 3)), column, 1)
    wanted, python_frames = failure(total.__wrapped__, np.zeros((2, 3)), column, 1)
    assert type(found) is type(wanted)
    assert str(found) == str(wanted).splitlines()[0]
    assert frames == python_frames
    assert frames[-1][1] in "".join(traceback.format_exception(found))


def test_a_check_inside_the_compiler_is_reported_at_the_users_line():
    error, frames = failure(total, np.zeros((2, 3)), 0, 0)
    assert isinstance(error, ValueError)
    assert frames == [("total", "for _ in jit.prange(0, 5000, step):")]
    assert "arithmetic.py" not in "".join(traceback.format_exception(error))


def test_a_kernel_works_again_after_failing():
    failure(total, np.ones((2, 3)), 3, 1)
    assert total(np.ones((2, 3)), 2, 1) == 5000


def test_a_long_trace_keeps_both_ends(tmp_path):
    source = "@jit.function\ndef h0(x): return x[9]\n"
    source += "".join(f"@jit.function\ndef h{k + 1}(x): return h{k}(x)\n" for k in range(15))
    module = load(tmp_path, source + "@jit.kernel\ndef outer(x): return h15(x)")
    error, _ = failure(module.outer, np.zeros(1))
    frames = traceback.extract_tb(error.__traceback__)
    names = [frame.name for frame in frames if frame.filename == module.__file__]
    assert (names[0], names[-1], len(names)) == ("outer", "h0", abi.MAX_TRACE)
