// The recorded run, unpacked from what pages.py wrote. A slice is an index into its columns.

const OVERHEAD = -1,
  ANNOTATION = -2; // The ranks of names that get no colour of their own.

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(
    new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")),
  ).json();
}

/** Undoes `_steps` of pages.py. */
function summed(steps, Kind = Float64Array) {
  const sums = new Kind(steps.length);
  for (let at = 0, sum = 0; at < steps.length; at++) sums[at] = sum += steps[at];
  return sums;
}

/** The first place from `low` on at which `holds`, or else `high`. It holds at all later ones. */
function firstWhere(low, high, holds) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Slices that do not overlap, in order of time. */
class Series {
  constructor(run, slices) {
    this.run = run;
    this.slices = slices;
    this.timeBefore = new Float64Array(slices.length + 1);
    slices.forEach(
      (slice, at) => (this.timeBefore[at + 1] = this.timeBefore[at] + run.length[slice]),
    );
  }

  firstEndingAfter(time, from = 0) {
    return firstWhere(from, this.slices.length, (at) => this.run.end[this.slices[at]] > time);
  }

  where(holds) {
    return new Series(this.run, this.slices.filter(holds));
  }

  /** The slice at `time`, or else the closest within `reach`, or else null. */
  nearest(time, reach) {
    const at = this.firstEndingAfter(time);
    const [before, after] = [this.slices[at - 1], this.slices[at]];
    const behind = before === undefined ? Infinity : time - this.run.end[before];
    const ahead = after === undefined ? Infinity : this.run.start[after] - time;
    if (Math.min(behind, ahead) > reach) return null;
    return ahead <= behind ? after : before;
  }
}

class Run {
  constructor(data) {
    const { strings, notes, summary, totals, slices } = data;
    Object.assign(this, slices, { strings, notes, summary, totals });
    this.start = summed(slices.start);
    this.end = this.start.map((start, slice) => start + this.length[slice]);
    this.slices = Array.from(this.start.keys());
    this.earlier = summed(data.arrows.earlier, Int32Array);
    this.later = summed(data.arrows.later, Int32Array);

    this.path = new Series(this, Array.from(summed(data.path, Int32Array)));
    this.placeOnPath = new Int32Array(this.slices.length).fill(-1);
    this.path.slices.forEach((slice, at) => (this.placeOnPath[slice] = at));

    this.laneOf = [];
    this.tracks = data.tracks.map((track) => this.#withLanes(track));
    this.memory = data.memory.map((curve) => withRange(curve, asBytes));
    this.counters = data.counters.map((curve) => withRange(curve, asNumber));
    this.markers = { ...data.markers, time: summed(data.markers.time) };
    this.#measure();
    this.#rankNames();
  }

  nameOf = (slice) => this.strings[this.name[slice]];
  kindOf = (slice) => this.strings[this.kind[slice]];
  isOperator = (slice) => this.kindOf(slice) !== "span" && this.kindOf(slice) !== "overhead";
  isCritical = (slice) => this.placeOnPath[slice] >= 0;
  predecessorsOf = (slice) => [...this.earlier.filter((_, at) => this.later[at] === slice)];
  successorsOf = (slice) => [...this.later.filter((_, at) => this.earlier[at] === slice)];

  inOrder(holds) {
    return this.slices.filter(holds).sort((a, b) => this.start[a] - this.start[b]);
  }

  detailsOf(slice) {
    const texts = this.distinctDetails[this.details[slice]].map((number) => this.strings[number]);
    return texts.flatMap((text, at) => (at % 2 ? [] : [[text, texts[at + 1]]]));
  }

  /** A lane is one depth of a track. Its notable slices are kept apart, so none is merged away. */
  #withLanes(track) {
    const byDepth = [];
    const first = this.laneOf.length;
    track.depths.forEach((depth, at) => (byDepth[depth] ??= []).push(first + at));
    track.lanes = byDepth.map((slices, depth) => {
      const all = new Series(this, slices);
      const ofKind = (kind) => all.where((slice) => this.kindOf(slice) === kind);
      const critical = all.where(this.isCritical);
      return { track, depth, all, critical, failed: ofKind("failed"), skipped: ofKind("skipped") };
    });
    for (const depth of track.depths) this.laneOf.push(track.lanes[depth]);
    return track;
  }

  #measure() {
    const curves = [...this.memory, ...this.counters, this.markers];
    [this.first, this.last] = [Infinity, -Infinity];
    for (const times of [this.start, this.end, ...curves.map((curve) => curve.time)]) {
      for (const time of times) {
        this.first = Math.min(this.first, time);
        this.last = Math.max(this.last, time);
      }
    }
    this.isEmpty = this.first > this.last;
  }

  /** Colours go by rank, so that the names which take the most time all look different. */
  #rankNames() {
    const times = new Map();
    this.rankOfName = new Int32Array(this.strings.length).fill(OVERHEAD);
    for (const slice of this.slices) {
      const name = this.name[slice];
      if (this.laneOf[slice].track.group === "annotations") this.rankOfName[name] = ANNOTATION;
      else if (this.kindOf(slice) !== "overhead" && !this.#isChunk(slice)) {
        times.set(name, (times.get(name) ?? 0) + this.length[slice]);
      }
    }
    const names = [...times.keys()].sort((a, b) => times.get(b) - times.get(a));
    names.forEach((name, rank) => (this.rankOfName[name] = rank));
  }

  /** A chunk looks like its operator, whose name is its first detail. */
  rankOf(slice) {
    const name = this.#isChunk(slice) ? this.distinctDetails[this.details[slice]][1] : null;
    return this.rankOfName[name ?? this.name[slice]];
  }

  #isChunk(slice) {
    return this.strings[this.category[slice]] === "chunk";
  }
}

function withRange(curve, format) {
  const time = summed(curve.time);
  const low = curve.value.reduce((a, b) => Math.min(a, b), 0);
  const high = curve.value.reduce((a, b) => Math.max(a, b), 0);
  const peakTime = curve.peak ? time[curve.value.indexOf(curve.peak)] : undefined;
  return { ...curve, time, low, high, peakTime, format };
}
