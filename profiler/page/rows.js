// The timeline from top to bottom. The overview, the axis and the critical path never scroll away.

const OVERVIEW = 20,
  AXIS = 22,
  LANE = 20,
  PADDING = 3,
  HEADING = 20;
const TRACK = LANE + 2 * PADDING;
const PATH_TOP = OVERVIEW + AXIS;
const PINNED = PATH_TOP + TRACK;

class Rows {
  #groups = new Map();
  #folded = new Set();

  constructor(run) {
    const add = (group, row) => {
      if (!this.#groups.has(group)) this.#groups.set(group, []);
      this.#groups.get(group).push(Object.assign(row, { group }));
      return row;
    };
    for (const curve of run.memory) add("memory", { curve, label: curve.name, height: 64 });
    for (const track of run.tracks) {
      const height = track.lanes.length * LANE + 2 * PADDING;
      // The heading names the device already.
      const label = track.name.replace(`weftline-${track.group.replace(/[()]/g, "")}-`, "");
      track.row = add(track.group, { track, label, height });
    }
    if (run.markers.time.length) {
      add("annotations", { markers: run.markers, label: "markers", height: TRACK });
    }
    for (const curve of run.counters) add("annotations", { curve, label: curve.name, height: 40 });
    this.#arrange();
  }

  isFolded(group) {
    return this.#folded.has(group);
  }

  toggle(group) {
    if (!this.#folded.delete(group)) this.#folded.add(group);
    this.#arrange();
  }

  between(top, bottom) {
    const { shown } = this;
    const first = firstWhere(0, shown.length, (at) => shown[at].top + shown[at].height > top);
    return shown.slice(
      first,
      firstWhere(first, shown.length, (at) => shown[at].top > bottom),
    );
  }

  /** The lanes of a folded group all lie on its heading. */
  topOf(lane) {
    const { row } = lane.track;
    return this.isFolded(row.group) ? row.top : row.top + PADDING + lane.depth * LANE;
  }

  #arrange() {
    this.shown = [];
    let top = PINNED;
    for (const [group, rows] of this.#groups) {
      const heading = { group, isHeading: true, size: rows.length, top, height: HEADING };
      this.shown.push(heading);
      top += HEADING;
      for (const row of rows) {
        row.top = this.isFolded(group) ? heading.top : top;
        if (this.isFolded(group)) continue;
        this.shown.push(row);
        top += row.height;
      }
    }
    this.height = top;
  }
}
