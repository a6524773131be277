"""What was measured, and whether it meets its goal. Every figure is a cost: lower is better."""

import math
import statistics
from dataclasses import dataclass, field

MET, MISSED, PEER_MISSING = "met", "missed", "peer missing"


@dataclass(frozen=True)
class Goal:
    text: str
    ratio: float  # The most that our cost may be, divided by the peer's.


def faster(factor: float) -> Goal:
    return Goal(f"{factor:g}x faster", 1 / factor)


def within(factor: float) -> Goal:
    return Goal(f"within {factor:g}x", factor)


NO_SLOWER = Goal("no slower", 1)
AHEAD = Goal("ahead", math.nextafter(1, 0))


@dataclass
class Samples:
    """A cost for each round. It is infinite if a search found nothing good enough."""

    values: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def over(self, other: "Samples") -> float:
        """The median of each round's ratio, from which the machine's changing speed cancels."""
        pairs = zip(self.values, other.values, strict=True)
        return statistics.median(a / b if b and math.isfinite(a) else math.inf for a, b in pairs)


@dataclass
class Comparison:
    peer: str
    goal: Goal | None
    ours: Samples
    setups: dict[str, Samples] = field(default_factory=dict)
    missing: str | None = None  # The reason, for a peer that is.

    @property
    def best(self) -> Samples | None:
        return max(self.setups.values(), key=self.ours.over, default=None)

    @property
    def ratio(self) -> float | None:
        """Our cost divided by the peer's."""
        return None if self.best is None else self.ours.over(self.best)

    @property
    def verdict(self) -> str | None:
        if self.ratio is None:
            return PEER_MISSING
        if self.goal is None:
            return None
        return MET if self.ratio <= self.goal.ratio else MISSED


@dataclass
class CaseResult:
    label: str
    unit: str
    ours: Samples
    comparisons: list[Comparison]
    limit: float | None

    @property
    def limit_verdict(self) -> str | None:
        if self.limit is None:
            return None
        return MET if self.ours.median <= self.limit else MISSED

    @property
    def verdicts(self) -> list[str]:
        """One for each goal."""
        found = [self.limit_verdict, *(each.verdict for each in self.comparisons if each.goal)]
        return [verdict for verdict in found if verdict]

    @property
    def strain(self) -> float:
        """The largest share of its allowance that the case takes. Above 1, a goal is missed."""
        shares = [self.ours.median / self.limit] if self.limit else []
        shares += [x.ratio / x.goal.ratio for x in self.comparisons if x.goal and x.ratio]
        return max(shares, default=0)


@dataclass
class RowResult:
    name: str
    summary: str
    shows_worst: bool = False
    cases: list[CaseResult] = field(default_factory=list)
    mean: CaseResult | None = None
    error: str | None = None
    took: float = 0  # Seconds spent on the row, set-up included.

    @property
    def headline(self) -> list[CaseResult]:
        """The cases that the row is judged by."""
        if self.shows_worst and self.cases:
            return [max(self.cases, key=lambda case: case.strain), *filter(None, [self.mean])]
        return self.everything

    @property
    def everything(self) -> list[CaseResult]:
        return [*self.cases, *filter(None, [self.mean])]


def geometric_mean(cases: list[CaseResult], goal: Goal) -> CaseResult:
    """Of the median of each case, and of its ratio to its first peer."""
    mean = statistics.geometric_mean(case.ours.median for case in cases)
    ours, first = Samples([mean]), cases[0].comparisons[0]
    ratios = [ratio for case in cases if (ratio := case.comparisons[0].ratio)]
    setups = {"default": Samples([mean / statistics.geometric_mean(ratios)])} if ratios else {}
    comparison = Comparison(first.peer, goal, ours, setups, first.missing)
    return CaseResult("geometric mean", cases[0].unit, ours, [comparison], None)
