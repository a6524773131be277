"""A variable that is first assigned inside a loop keeps its value on every way out of it."""

import numpy as np
import pytest

from tests.jit.loading import load

LOOPS = {
    "a checked and an unchecked copy of the body": """
        for i in range(-2, n):
            found = x[i] * 10 + i
            if x[i] == 3:
                break
        else:
            return -1
    """,
    "no subscript to check ahead": """
        for i in range(n):
            found = x[i * i % 5] * 10 + i
            if found > 40:
                break
        else:
            return -1
    """,
    "an endless while": """
        while True:
            found = x[n % 5] * 10 + n
            n += 1
            if found > 30:
                break
    """,
    "a while with an else": """
        while n > 0:
            n -= 1
            found = x[n % 5] * 10 + n
            if found < 20:
                break
        else:
            return -1
    """,
    "a short loop inside a split one": """
        for i in range(n):
            for j in range(3):
                found = x[i] * 10 + j
                if x[i] + j == 5:
                    break
            else:
                continue
            break
        else:
            return -1
    """,
    "a prange whose inner loop is bounded by it": """
        while True:
            width = n % 4
            if width != 1:
                break
            n += 1
        found = 0
        for i in jit.prange(n):
            last = i + width
            for j in range(last):
                found += x[j % 5]
    """,
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_variable_born_in_a_loop_is_read_after_it(tmp_path, loop):
    source = f"@jit.kernel\ndef kernel(x, n):{LOOPS[loop]}\n        return found"
    kernel, x = load(tmp_path, source).kernel, np.array([1, 4, 3, 0, 2])
    assert [kernel(x, n) for n in range(6)] == [kernel.__wrapped__(x, n) for n in range(6)]
    assert ".entry" in kernel.inspect(x, 0, target="sm_80").assembly
