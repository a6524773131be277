"""Slows some of a program's operators, which widens its races and changes none of its results."""

import random
from dataclasses import replace
from typing import Any

from weftline.tools.stress.language import BLOCKS, Program, Push

_SHARE = 0.25  # Of the operators.
_MICROSECONDS = 1500  # Longer than a sleeping worker takes to wake.


def with_delays(program: Program, seed: int) -> Program:
    rng = random.Random(seed)

    def delayed(statement: Any) -> Any:
        for name in BLOCKS:
            if block := getattr(statement, name, ()):
                statement = replace(statement, **{name: tuple(map(delayed, block))})
        if isinstance(statement, Push) and rng.random() < _SHARE:
            return replace(statement, lingers=_MICROSECONDS)
        return statement

    return replace(program, threads=tuple(tuple(map(delayed, each)) for each in program.threads))
