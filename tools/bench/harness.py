"""The method: a case's contenders take rounds in turn, after a warm-up that does not count."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from weftline.tools.bench.results import CaseResult, Comparison, Goal, Samples

OURS = "Weftline"

Round: TypeAlias = Callable[[], float]
"""Does the work to its end, checks the result and gives the cost. Lower is better."""


class WrongResult(Exception):
    """A contender did not do the work, so its time means nothing."""


def check(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise WrongResult(f"{what}: got {got}, expected {expected}")


@dataclass(frozen=True)
class Missing:
    """Stands for the rounds of a peer that is not installed."""

    reason: str

    @classmethod
    def package(cls, error: ImportError) -> Self:
        return cls(f"{error}; the extra weftline[bench] installs it")


Entry: TypeAlias = Round | Mapping[str, Round] | Missing
"""A mapping names several ways to set a peer up. The one that does best against us counts."""


@dataclass(frozen=True)
class Peer:
    name: str
    entry: Entry
    goal: Goal | None = None


@dataclass(frozen=True)
class Case:
    label: str
    ours: Round
    peers: Sequence[Peer] = ()
    limit: float | None = None  # A goal that needs no peer: the most that ours may cost.
    unit: str = "s"
    rounds: int = 9
    warms_up: bool = True  # False where a cold start is the very thing measured.


def measure(case: Case, before_round: Callable[[], None], *, quick: bool = False) -> CaseResult:
    ours = Samples()
    contenders = [(OURS, case.ours, ours)]
    comparisons = []
    for peer in case.peers:
        missing = peer.entry.reason if isinstance(peer.entry, Missing) else None
        comparison = Comparison(peer.name, peer.goal, ours, missing=missing)
        comparisons.append(comparison)
        for setup, take_round in _setups(peer.entry).items():
            comparison.setups[setup] = Samples()
            contenders.append((peer.name, take_round, comparison.setups[setup]))

    for number in range(-1 if case.warms_up else 0, 1 if quick else case.rounds):
        first = number % len(contenders)  # So that nobody always goes first.
        for name, take_round, samples in contenders[first:] + contenders[:first]:
            before_round()
            try:
                cost = take_round()
            except WrongResult as error:
                raise WrongResult(f"{name}, {case.label}: {error}") from error
            if number >= 0:
                samples.values.append(cost)
    return CaseResult(case.label, case.unit, ours, comparisons, case.limit)


def _setups(entry: Entry) -> Mapping[str, Round]:
    if isinstance(entry, Missing):
        return {}
    return entry if isinstance(entry, Mapping) else {"default": entry}
