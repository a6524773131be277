"""The scenarios, and the rounds that a run makes of them."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from weftline.tools.stress import driver, flood, generator, soak
from weftline.tools.stress.generator import Sizes
from weftline.tools.stress.language import Program

Case: TypeAlias = Program | flood.Flood | soak.Soak


class Scenario(NamedTuple):
    share: int  # Of the time, beside the others that are chosen.
    make: Callable[[int, Sizes, float], Case]  # From a seed, and the seconds that it may fill.


def _soak(seed: int, sizes: Sizes, seconds: float) -> Case:
    return soak.Soak(seed, round(seconds, 1), sizes.workers or 2, sizes.devices)


SCENARIOS = {
    "model": Scenario(6, lambda seed, sizes, _: generator.generate(seed, sizes)),
    "naive": Scenario(1, lambda seed, sizes, _: generator.generate(seed, sizes, mode="naive")),
    "shuffle": Scenario(1, lambda seed, sizes, _: generator.generate(seed, sizes, mode="shuffle")),
    "racing": Scenario(3, lambda seed, sizes, _: generator.generate(seed, sizes, racing=True)),
    "chaos": Scenario(5, lambda seed, sizes, _: generator.generate(seed, sizes, chaos=True)),
    "bulk": Scenario(6, lambda seed, sizes, _: flood.generate(seed, *sizes)),
    "soak": Scenario(2, _soak),
}


def run_case(case: Case) -> int:
    """Gives the number of operators, or raises a `Violation`."""
    if isinstance(case, Program):
        return driver.run(case)
    return flood.run(case) if isinstance(case, flood.Flood) else soak.run(case)


@dataclass
class Tally:
    """One scenario's part in a run."""

    name: str
    seed: int  # Of its next round.
    rounds: int = 0
    operators: int = 0
    seconds: float = 0

    @property
    def claim(self) -> float:
        """The scenario with the lowest goes next."""
        return self.seconds / SCENARIOS[self.name].share

    def next_case(self, sizes: Sizes, seconds_left: float) -> Case:
        """A soak lasts as long as those before it together, so a long run has long ones."""
        return SCENARIOS[self.name].make(self.seed, sizes, max(0, min(self.seconds, seconds_left)))

    def count(self, operators: int, seconds: float) -> None:
        """Each round's seed follows from the last, so a run can start at any of them."""
        self.seed = random.Random(f"after {self.seed}").getrandbits(40)
        self.rounds += 1
        self.operators += operators
        self.seconds += seconds
