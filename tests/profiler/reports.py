"""Reading the profiler's reports as their viewers do."""

import collections
import csv
import json
from pathlib import Path

from weftline import profiler

AWKWARD_NAMES = ['a"}', "ends in \\", "two\nlines", "\x1b[31m", "\0", "\udc80", "é😀", "</b>", ""]


class Trace:
    """A file that Perfetto would load with nothing dropped, and with each arrow on operators."""

    def __init__(self, path="profile.json"):
        text = Path(path).read_text(encoding="utf-8")
        assert '\\\\"' not in text  # It takes that quote for an escaped one.
        self.document = json.loads(text, parse_constant=_refuse)
        assert self.document["displayTimeUnit"] == "ms"
        self.events = self.document["traceEvents"]
        names = {(x["pid"], x.get("tid")): x["args"]["name"] for x in self.of("M")}
        self._names, self._tracks = names, collections.defaultdict(list)
        assert all(0 < number < 2**31 for key in names for number in key if number is not None)
        assert {pid for pid, _ in names}.isdisjoint(tid for _, tid in names)
        for each in self.events:
            assert (each["pid"], None) in names
            assert (each["pid"], each.get("tid")) in names
            assert each.get("ts", 0) >= 0
        for each in sorted(self.of("X"), key=lambda x: (_start(x), -_end(x))):
            self._tracks[each["pid"], each["tid"]].append(each)
        for track in self._tracks.values():
            _check_nesting(track)
        tails, heads = ({x["id"]: x for x in self.of(phase)} for phase in "sf")
        assert tails.keys() == heads.keys()
        assert len(tails) == len(self.of("s")) == len(self.of("f"))
        assert all(tails[x]["ts"] <= heads[x]["ts"] for x in tails)
        self.arrows = sorted((self._bound(tails[x]), self._bound(heads[x])) for x in tails)

    def of(self, phase):
        return [each for each in self.events if each["ph"] == phase]

    def slices(self, category="operator"):
        return [each for each in self.of("X") if each["cat"] == category]

    def names(self, category="operator"):
        return sorted(each["name"] for each in self.slices(category))

    def place_of(self, event):
        """The names of its process and its thread."""
        return self._names[event["pid"], None], self._names[event["pid"], event["tid"]]

    def _bound(self, end):
        *_, latest = (x for x in self._tracks[end["pid"], end["tid"]] if _start(x) <= _start(end))
        assert _start(end) < _end(latest)
        assert "outcome" in latest["args"]
        return latest["name"]


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def _start(event):
    return round(event["ts"] * 1000)


def _end(event):
    return _start(event) + round(event["dur"] * 1000)


def _check_nesting(track):
    ends = []
    for each in track:
        ends = [end for end in ends if end > _start(each)]
        assert _start(each) <= _end(each) <= min(ends, default=_end(each))
        ends.append(_end(each))


def trace_of(profile):
    profile.save_trace("trace.json")
    return Trace("trace.json")


def names_in(profile):
    return [event.name for event in profile.events]


def totals(**options):
    return json.loads(profiler.dumps(format="json", **options))


def counts(category="operator", **options):
    rows = totals(**options)["Time"].get(category, {})
    return {name: row["Count"] for name, row in rows.items()}


def read_rows(path):
    """Each block's name, requested size, device, actual size, and whether it was reused."""
    with open(path, encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return [(name, *map(int, numbers)) for name, *numbers in rows]


def sizes_in(profile):
    profile.save_memory("memory.csv")
    return [row[:2] for row in read_rows("memory.csv")]
