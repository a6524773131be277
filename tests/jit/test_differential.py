"""Generated kernels give what CPython and NumPy give for the same function.

`python -m tests.jit.test_differential FIRST LAST` tries other seeds.
"""

import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.jit.loading import load
from tests.jit.programs import Program

SEEDS = range(40)
INPUTS = range(6)


def observe(function, arguments):
    """The result or the kind of error, and what the arrays hold afterwards."""
    try:
        with np.errstate(all="ignore"):
            ending = repr(function(*arguments))
    except (IndexError, ValueError, KeyError, AssertionError) as error:
        ending = type(error).__name__
    return ending, [repr(x.tolist()) for x in arguments if isinstance(x, np.ndarray)]


def runs(folder, seed):
    """The kernel and, for each input, how plain Python ended and what it left."""
    program = Program(seed)
    kernel, expected = load(folder, program.source).kernel, {}
    for number in INPUTS:
        try:
            expected[number] = observe(kernel.__wrapped__, program.arguments(number))
        except OverflowError:  # The square of a huge Python float, which is infinity in a kernel.
            continue
    return program, kernel, expected


def compare(folder, seed):
    program, kernel, expected = runs(folder, seed)
    for number, wanted in expected.items():
        found = observe(kernel, program.arguments(number))
        assert found == wanted, f"seed {seed}, input {number}:\n{program.source}"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.thorough
def test_a_generated_kernel_agrees_with_python(tmp_path, seed):
    compare(tmp_path, seed)


def test_the_generated_kernels_do_real_work(tmp_path):
    endings, changed, sources = Counter(), 0, ""
    for seed in SEEDS:
        program, _, expected = runs(tmp_path, seed)
        sources += program.source
        for number, (ending, arrays) in expected.items():
            endings["returned" if ending.startswith("(") else ending] += 1
            changed += arrays[1:] != observe(lambda *_: None, program.arguments(number))[1][1:]
    total = len(SEEDS) * len(INPUTS)
    assert endings.total() > 0.97 * total
    assert endings["returned"] > 0.35 * total
    assert endings["IndexError"] > 0.1 * total
    assert changed > 0.5 * total
    for feature in ("while ", "break", "continue", "else:", "jit.prange", "jit.local", "(log, m, "):
        assert feature in sources


if __name__ == "__main__":
    failures = 0
    for seed in range(*map(int, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as folder:
            try:
                compare(Path(folder), seed)
            except Exception as error:
                failures += 1
                print(seed, traceback.format_exception_only(error)[0][:400], flush=True)
    sys.exit(f"{failures} seeds failed" if failures else 0)
