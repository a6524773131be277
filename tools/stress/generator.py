"""Random programs. Each draws its own rates, and leaves some features out altogether.

A program with every feature at a middling rate never gets far with any one of them: failures skip
the work, and waits drain the backlog.
"""

from __future__ import annotations

import dataclasses
import itertools
import random
from typing import Any, NamedTuple

from weftline.tools.stress import language
from weftline.tools.stress.language import KINDS, Program, Push, Statement

_DEEPEST = 3  # Groups and bodies inside one another.
_LENGTHS = (30, 100, 300, 1000)
_TIMEOUTS = (0.0, 1e-5, 1e-4, 1e-3)

# The highest rate of each feature, for each statement or operator.
_RATES = {
    "fails": 0.05,
    "always": 0.15,
    "lingers": 0.03,
    "future": 0.15,
    "inputs": 0.3,
    "body": 0.06,
    "wait": 0.08,
    "waitall": 0.02,
    "group": 0.04,
    "result": 0.06,
    "drop": 0.03,
    "replay": 0.02,
    "delete": 0.01,
    "renew": 0.05,
    "pause": 0.02,
}
_CHAOS_RATES = {
    "cancel": 0.01,
    "signal": 0.08,
    "litter": 0.03,
    "collect": 0.01,
    "fork": 0.002,
    "timeout": 0.6,
    "abandon": 0.4,
}


class Sizes(NamedTuple):
    """What the user has chosen. With `workers` None, each program draws its own."""

    workers: int | None = None
    devices: int = 3


class Place(NamedTuple):
    """What the statements of one block may use. Each list changes as the block grows."""

    variables: list[int]
    futures: list[int]
    depth: int = 0
    is_in_operator: bool = False
    is_private: bool = False  # No other block uses its variables.
    is_in_group: bool = False  # Of its own thread's or operator's.
    is_main_thread: bool = False


def generate(
    seed: int,
    sizes: Sizes,
    *,
    mode: str = "threaded",
    racing: bool = False,
    chaos: bool = False,
    length: int | None = None,
) -> Program:
    """`length` is roughly the number of operators."""
    rng = random.Random(seed)
    generator = _Generator(rng, sizes.devices, mode, racing or chaos, chaos)
    count = rng.randint(2, 4) if racing else rng.choice([1, 1, 2, 3, 4])
    length = length or rng.choice(_LENGTHS)
    shared, futures = generator.new_variables(rng.choice([1, 3, 8, 30, 100])), list[int]()
    threads: list[list[Statement]] = [[] for _ in range(count)]
    while generator.operators < length:
        thread = rng.randrange(count)
        threads[thread] += generator.statements(Place(shared, futures, is_main_thread=not thread))

    # A push that blocked under the lock of a program that takes turns would hold up every parent.
    is_limited = (racing or chaos or not generator.rates["body"]) and rng.random() < 0.3 + chaos / 3
    program = Program(
        tuple(map(tuple, threads)),
        racing=racing or chaos,
        mode=mode,
        workers=sizes.workers or rng.choice([3, 8, 16] if chaos else [1, 2, 4, 8]),
        shuffle_seed=seed % 1000 if mode == "shuffle" else 0,
        max_pending=rng.choice([None, 1, 2, 5, 32]) if is_limited else None,
        max_pending_bytes=rng.choice([None, 1, 100, 1000]) if is_limited else None,
    )
    return generator.with_traits(program)


class _Generator:
    def __init__(
        self, rng: random.Random, devices: int, mode: str, is_racing: bool, is_chaos: bool
    ) -> None:
        self._rng, self._devices, self._mode = rng, rng.randint(1, devices), mode
        self._is_racing = is_racing
        self.operators, self._variables = 0, itertools.count()
        self._kinds = rng.choice([KINDS, KINDS, rng.sample(KINDS, rng.randint(1, 3))])
        self.rates = dict.fromkeys(_CHAOS_RATES, 0.0)
        for name, highest in (_RATES | (_CHAOS_RATES if is_chaos else {})).items():
            self.rates[name] = highest * rng.choice([0, 0.2, 1, 1])
        if mode == "naive":  # F11 does not say which of the nested pushes raises a child's failure.
            self.rates[rng.choice(["body", "fails"])] = 0

    def new_variables(self, count: int) -> list[int]:
        return list(itertools.islice(self._variables, count))

    def with_traits(self, program: Program) -> Program:
        used = language.variables_of(program)

        def some(share: float) -> tuple[int, ...]:
            share *= self._rng.choice([0, 1, 1])
            return tuple(variable for variable in used if self._rng.random() < share)

        return dataclasses.replace(program, empty=some(0.4), immune=some(0.15), arrays=some(0.3))

    def statements(self, place: Place) -> list[Statement]:
        """Mostly one push, and now and then something else as well."""
        rng, happens = self._rng, self._happens
        found: list[Statement] = [self._push(place)]
        may_wait = self._is_racing or place.is_private or not place.is_in_operator
        if happens("renew") and not place.is_in_operator:  # Or none would stay `empty` for long.
            self._replace_variable(place)
        if happens("delete") and not place.is_in_operator:
            found.append(language.Delete(self._number(), self._replace_variable(place)))
        if happens("replay"):
            times = 1 if self._is_racing or self._mode == "naive" else rng.randint(1, 3)
            found.append(language.Replay(self._plain_pushes(place, 6), times))
        if happens("pause") and not place.is_in_operator:
            found.append(language.Pause(rng.choice([30, 100, 500])))
        if may_wait:
            found += self._waits(place)
        if self._is_racing:
            found += self._disturbances(place)
        return found

    def _waits(self, place: Place) -> list[Statement]:
        rng, happens = self._rng, self._happens
        found: list[Statement] = []
        if happens("wait") or (place.is_private and rng.random() < 0.4):
            variables = tuple(rng.choices(place.variables, k=rng.choice([1, 1, 2, 3])))
            found.append(language.Wait(variables, rng.random() < 0.3, self._timeout()))
        if happens("waitall"):
            found.append(language.WaitAll(None if place.is_in_operator else self._timeout()))
        if place.is_in_operator and rng.random() < 0.05:
            # The operator's group would own that child, and so could not end either.
            may_use_child = self._is_racing or not place.is_in_group
            found.append(language.WaitForSelf(may_use_child and rng.random() < 0.5))
        if happens("group") and place.depth < _DEEPEST:
            body = self._block(place._replace(depth=place.depth + 1, is_in_group=True), 10)
            found.append(language.Group(body, happens("abandon"), happens("abandon")))
        if place.futures and happens("result"):
            found.append(language.Result(self._recent(place.futures), self._timeout()))
        if place.futures and happens("drop"):
            found.append(language.Drop(self._recent(place.futures)))
        return found

    def _disturbances(self, place: Place) -> list[Statement]:
        rng, happens = self._rng, self._happens
        found: list[Statement] = []
        if happens("cancel"):
            is_targeted = place.futures and rng.random() < 0.6
            found.append(language.Cancel(self._recent(place.futures) if is_targeted else None))
        if happens("litter"):
            # A parallel kernel is pushed under `tuner.force`. CPython 3.11 crashes if a finalizer
            # sets a context variable in the middle of another `ContextVar.set`.
            pushed = (p for p in self._plain_pushes(place, 2) if p.kind != "parallel kernel")
            found.append(language.Litter(tuple(pushed)))
        if happens("collect"):
            found.append(language.Collect())
        if happens("fork") and not place.is_in_operator:
            found.append(language.Fork())
        if happens("signal") and place.is_main_thread:
            pushes = self._plain_pushes(place, 2) if rng.random() < 0.4 else ()
            found.append(language.Signal(rng.randint(1, rng.choice([50, 1000])), pushes))
        return found

    def _block(self, place: Place, longest: int) -> tuple[Statement, ...]:
        length = self._rng.randint(1, longest)
        return tuple(each for _ in range(length) for each in self.statements(place))

    def _push(self, place: Place) -> Push:
        fields = self._fields(place)
        number, kind, is_always = fields["number"], fields["kind"], fields["always"]
        if kind == "callable" and place.futures and not is_always and self._happens("inputs"):
            fields["inputs"] = tuple({self._recent(place.futures) for _ in range(2)})
        if kind == "callable" and place.depth < _DEEPEST and self._happens("body", 4):
            inside = Place(place.variables, place.futures, place.depth + 1, is_in_operator=True)
            if place.is_private or self._rng.random() < 0.5:
                inside = Place(self.new_variables(3), [], place.depth + 1, True, is_private=True)
            fields["body"] = self._block(inside, 4)
        if kind in KINDS[:3] and not is_always and self._happens("future"):
            fields["future"] = True
            place.futures.append(number)
        return Push(**fields)

    def _plain_pushes(self, place: Place, most: int) -> tuple[Push, ...]:
        return tuple(Push(**self._fields(place)) for _ in range(self._rng.randint(1, most)))

    def _fields(self, place: Place) -> dict[str, Any]:
        rng = self._rng
        reads, writes = (
            tuple(rng.choices(place.variables, k=count))
            for count in rng.choices([0, 1, 2, language.MOST_VARIABLES // 2], [3, 6, 2, 1], k=2)
        )
        device = rng.randrange(self._devices)
        lanes = ["compute"] * 4 + ["copy", "compute" if device % 3 == 2 else "priority"]
        return {
            "number": self._number(),
            "kind": rng.choice(self._kinds),
            "reads": reads,
            "writes": writes,
            "fails": self._happens("fails"),
            "always": self._happens("always"),
            "lingers": rng.choice([1, 1, 200, 1500]) if self._happens("lingers") else 0,
            "device": device,
            "lane": rng.choice(lanes),
            "priority": rng.randint(-5, 5) if rng.random() < 0.3 else 0,
            "nbytes": rng.randint(1, 200) if rng.random() < 0.3 else 0,
        }

    def _number(self) -> int:
        self.operators += 1
        return self.operators - 1

    def _replace_variable(self, place: Place) -> int:
        at = self._rng.randrange(len(place.variables))
        old, place.variables[at] = place.variables[at], next(self._variables)
        return old

    def _recent(self, futures: list[int]) -> int:
        return self._rng.choice(futures[-6:])

    def _timeout(self) -> float | None:
        return self._rng.choice(_TIMEOUTS) if self._happens("timeout") else None

    def _happens(self, feature: str, boost: int = 1) -> bool:
        return self._rng.random() < self.rates[feature] * boost
