"""The command's course: rounds until the time or the count is reached, then the report."""

import argparse
import math
import random
import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from weftline.tools import output, usage
from weftline.tools.stress import DURATION, SCENARIO_NAMES, findings, listing, reducer
from weftline.tools.stress.findings import Finding
from weftline.tools.stress.generator import Sizes
from weftline.tools.stress.scenarios import Case, Tally
from weftline.tools.stress.supervisor import Supervisor

_REDRAW_SECONDS = 0.1
_SETTLED = 0.1  # The part of a run after which caches have filled.


def run(arguments: argparse.Namespace) -> int:
    campaign, was_interrupted = Campaign(arguments), False
    print(f"seed {campaign.seed}", flush=True)
    with campaign.bar, Supervisor(campaign.redraw) as supervisor:
        try:
            campaign.search(supervisor)
            campaign.shrink(supervisor)
        except KeyboardInterrupt:
            was_interrupted = True
    if was_interrupted:
        print("weftline stress: interrupted", file=sys.stderr)
    campaign.report()
    return 1 if campaign.culprit else usage.INTERRUPTED if was_interrupted else 0


class Campaign:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self.seed = random.getrandbits(32) if arguments.seed is None else arguments.seed
        names = dict.fromkeys(arguments.scenario or SCENARIO_NAMES)
        self._tallies = [Tally(name, self.seed) for name in names]
        self._target = arguments.operators or math.inf
        self._duration = arguments.duration
        if self._duration is None:
            self._duration = math.inf if arguments.operators else DURATION
        self.culprit: Tally | None = None
        self._findings: list[Finding] = []  # As it was found, and then reduced.
        self._resident: dict[str, int] = {}
        self._started, self._drawn, self._activity = time.monotonic(), 0.0, ""

        console = Console(stderr=True)
        # With no thread to refresh it, this process is safe to fork.
        self.bar = Progress(
            *(BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self.bar.add_task("", total=1)

    def search(self, supervisor: Supervisor) -> None:
        """However short the run, every scenario gets a round."""
        sizes = Sizes(self._arguments.workers, self._arguments.devices)
        while self._done() < 1 or not all(tally.rounds for tally in self._tallies):
            tally = min(self._tallies, key=lambda tally: tally.claim)
            self._announce(f"{self._operators():,} operators; {tally.name}")
            started = time.monotonic()
            case = tally.next_case(sizes, self._seconds_left())
            verdict = supervisor.run(case, self._arguments.patience)
            if verdict.kind:
                self.culprit, self._findings = tally, [Finding(case, verdict)]
                return
            tally.count(verdict.operators, time.monotonic() - started)
            self._resident["last"] = verdict.resident_bytes
            if self._done() >= _SETTLED:
                self._resident.setdefault("settled", verdict.resident_bytes)

    def shrink(self, supervisor: Supervisor) -> None:
        def announce(case: Case) -> None:
            self._announce(f"reducing a violation: {reducer.size_of(case):,} statements")

        if self._findings:
            found = self._findings[0]
            limits = self._arguments.patience, self._arguments.reduce_for
            announce(found.case)
            self._findings.append(findings.shrink(found, supervisor, *limits, announce))

    def redraw(self) -> None:
        if time.monotonic() - self._drawn >= _REDRAW_SECONDS:
            self._drawn, done = time.monotonic(), min(self._done(), 1)
            self.bar.update(self._task, completed=done, description=self._activity, refresh=True)

    def report(self) -> None:
        rows = [
            (
                *(tally.name, f"{tally.rounds:,}", f"{tally.operators:,}", f"{tally.seconds:.1f}"),
                f"{tally.operators / tally.seconds:,.0f}" if tally.seconds else "",
            )
            for tally in self._tallies
        ]
        output.table(("scenario", "rounds", "operators", "seconds", "per second"), rows)
        if self.culprit:
            self._report_violation(self.culprit)
        elif self._resident.get("settled"):
            settled, last = (self._resident[name] / 2**20 for name in ("settled", "last"))
            print(
                f"Resident memory: {settled:.0f} MiB a tenth of the way in, {last:.0f} at the end."
            )
        print(f"{self._operators()} operators, {'1 violation' if self.culprit else '0 violations'}")

    def _report_violation(self, tally: Tally) -> None:
        found, reduced = self._findings[0], self._findings[-1]
        words = f"--scenario {tally.name} --seed {tally.seed} --devices {self._arguments.devices}"
        if self._arguments.workers:
            words += f" --workers {self._arguments.workers}"
        print(f"Violation ({found.verdict.kind}) in scenario {tally.name}, seed {tally.seed}:")
        output.quote(found.verdict.message)
        print(f"To start from that round: weftline stress {words}\n")
        if reduced.case == found.case:
            print("The program, which could not be reduced:\n")
        else:
            before, after = reducer.size_of(found.case), reducer.size_of(reduced.case)
            print(f"Reduced from {before} statements to {after}, it gives:")
            output.quote(reduced.verdict.message)
        print(listing.script(reduced.case), end="\n\n")

    def _announce(self, activity: str) -> None:
        self._activity = activity
        self.redraw()

    def _operators(self) -> int:
        return sum(tally.operators for tally in self._tallies)

    def _done(self) -> float:
        """The part of the run that is over."""
        elapsed = time.monotonic() - self._started
        by_time = elapsed / self._duration if self._duration else 1
        return float(max(by_time, self._operators() / self._target))

    def _seconds_left(self) -> float:
        done = self._done()
        return (time.monotonic() - self._started) * (1 - done) / done if done else 0
