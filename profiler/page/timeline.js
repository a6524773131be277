// The timeline: what is selected, what lies under a point, and the drawing of each frame.
// The canvas is only as tall as what is in sight, and sticks to the top of a box that scrolls.

const MOST_ARROWS = 100; // In each direction.
const REACH = 6; // How many pixels the pointer may miss by.

class Timeline {
  selected = null;
  hovered = null;
  pointerX = null;
  #arrows = [];
  #emphasis = null; // For each lane, the slices that are not dimmed.
  #isDue = false;

  constructor(run, onSelect) {
    Object.assign(this, { run, onSelect, scroller: byId("scroller"), canvas: byId("timeline") });
    this.pen = new Pen(this.canvas);
    this.rows = new Rows(run);
    this.viewport = new Viewport(run, () => {
      this.#showRange();
      this.redraw();
    });
    this.activity = activityOf(run, this.viewport, 400);
    this.scroller.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.#resize()).observe(this.scroller);
    this.#resize();
    this.#showRange();
  }

  select(slice) {
    const { run } = this;
    const before = slice === null ? [] : run.predecessorsOf(slice);
    const after = slice === null ? [] : run.successorsOf(slice);
    before.sort((a, b) => run.end[b] - run.end[a]);
    after.sort((a, b) => run.start[a] - run.start[b]);
    this.selected = slice;
    this.#arrows = [
      ...before.slice(0, MOST_ARROWS).map((each) => [each, slice]),
      ...after.slice(0, MOST_ARROWS).map((each) => [slice, each]),
    ];
    this.onSelect(slice, before, after);
    this.redraw();
  }

  /** Selects it, and brings it into sight. */
  goTo(slice) {
    if (slice === undefined) return;
    const { run, scroller } = this;
    const lane = run.laneOf[slice];
    if (this.rows.isFolded(lane.track.group)) this.toggle(lane.track.group);
    const top = this.rows.topOf(lane);
    scroller.scrollTop = clamp(
      scroller.scrollTop,
      top + 2 * LANE - this.height,
      top - PINNED - LANE,
    );
    this.viewport.reveal(run.start[slice], run.end[slice]);
    this.select(slice);
  }

  /** Goes to the next or previous of `slices`, and returns its place among them. */
  step(slices, direction) {
    const known = slices.indexOf(this.selected);
    const at = known < 0 ? (direction > 0 ? 0 : -1) : known + direction;
    const place = (at + slices.length) % slices.length;
    this.goTo(slices[place]);
    return place;
  }

  toggle(group) {
    this.rows.toggle(group);
    this.#resize();
  }

  /** Dims the slices for which `holds` is false, or none if it is null. */
  emphasise(holds) {
    const all = [this.run.path, ...this.run.tracks.flatMap((x) => x.lanes.map((lane) => lane.all))];
    this.#emphasis = holds && new Map(all.map((series) => [series, series.where(holds)]));
    this.redraw();
  }

  /** What lies at a point of the canvas: its `row`, and any `slice`, `marker` or `time`. */
  at(x, y) {
    const { viewport, run } = this;
    const [time, reach] = [viewport.timeAt(x), REACH * viewport.perPixel];
    const isPlot = x >= viewport.left;
    if (y < PINNED)
      return { slice: isPlot && y >= PATH_TOP ? run.path.nearest(time, reach) : null };
    y += this.scroller.scrollTop;
    const [row] = this.rows.between(y, y);
    if (!row || !isPlot || row.isHeading) return { row, isLabel: Boolean(row) };
    if (row.curve) return { row, time };
    if (row.markers) return { row, marker: markerNear(row.markers, time, reach) };
    const { lanes } = row.track;
    const lane = lanes[clamp(Math.floor((y - row.top - PADDING) / LANE), 0, lanes.length - 1)];
    return { row, slice: lane.failed.nearest(time, reach) ?? lane.all.nearest(time, reach) };
  }

  redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.#draw();
    });
  }

  #resize() {
    byId("extent").style.height = `${this.rows.height}px`;
    [this.width, this.height] = [this.scroller.clientWidth, this.scroller.clientHeight];
    this.canvas.style.height = `${this.height}px`;
    this.viewport.left = Math.round(clamp(this.width * 0.3, 90, 170));
    this.viewport.width = Math.max(this.width - this.viewport.left, 1);
    this.redraw();
  }

  #showRange() {
    const { from, to, span } = this.viewport;
    const [first, last] = [Math.max(from, 0), to].map((time) => asMoment(time, span / 100, to));
    byId("range").textContent = `${first} to ${last} (${asTime(span)})`;
    Object.assign(byId("range").dataset, { from, to });
  }

  #draw() {
    const { pen, viewport, width, height } = this;
    const scrolled = Math.round(this.scroller.scrollTop);
    const rows = this.rows.between(scrolled + PINNED, scrolled + height);
    const ticks = viewport.ticks(asMoment(viewport.to, viewport.span / 10).length * 7 + 30);
    pen.begin(width, height);
    for (const time of ticks.times) {
      pen.box(Math.round(viewport.xOf(time)), OVERVIEW, 1, height, pen.colours.line, 0.7);
    }
    pen.within(0, PINNED, width, height, () => {
      for (const row of rows) this.#drawLabel(row, row.top - scrolled);
      pen.within(viewport.left, 0, viewport.width, height, () => {
        for (const row of rows) this.#drawRow(row, row.top - scrolled);
        this.#drawSelection((slice) => this.rows.topOf(this.run.laneOf[slice]) - scrolled + 1);
      });
    });
    this.#drawOverview();
    this.#drawPath();
    pen.box(viewport.left - 1, 0, 1, height, pen.colours.line);
    this.#drawAxis(ticks);
  }

  #drawLabel(row, top) {
    const {
      pen,
      viewport: { left },
      pen: { colours },
    } = this;
    if (row.isHeading) {
      const [y, isFolded] = [top + HEADING / 2, this.rows.isFolded(row.group)];
      const sign = isFolded
        ? [
            [13, y - 4],
            [19, y],
            [13, y + 4],
          ]
        : [
            [12, y - 3],
            [20, y - 3],
            [16, y + 3],
          ];
      pen.box(0, top, this.width, HEADING, colours.band);
      pen.shape(sign, colours.faint);
      pen.text(isFolded ? `${row.group} (${row.size})` : row.group, 25, y, colours.ink, left - 28);
      return;
    }
    const [busy, y] = [row.track?.busy ?? null, top + TRACK / 2];
    const indent = left > 150 ? 25 : 8;
    pen.box(0, top + row.height - 1, this.width, 1, colours.line, 0.6);
    pen.text(row.label, indent, y, colours.ink, left - indent - (busy === null ? 6 : 44));
    if (busy !== null) {
      pen.textEndingAt(asPercent(busy), left - 8, y - 2, colours.faint);
      pen.box(left - 38, y + 6, 30, 3, colours.line);
      pen.box(left - 38, y + 6, 30 * Math.min(busy, 1), 3, colours.accent);
    }
    if (row.curve) {
      const { format, low, high } = row.curve;
      const range = row.curve.holders
        ? `peak ${format(high)}`
        : `${format(low)} to ${format(high)}`;
      pen.text(range, indent, y + 15, colours.faint, left - indent - 4);
    }
  }

  #drawRow(row, top) {
    const { pen, viewport } = this;
    if (row.curve) drawCurve(pen, viewport, row.curve, top, row.height);
    if (row.markers) drawMarkers(pen, viewport, this.run, top);
    for (const lane of row.track?.lanes ?? []) {
      const y = top + PADDING + lane.depth * LANE + 1;
      if (y > 0 && y < this.height) drawLane(pen, viewport, lane, y, this.#emphasis?.get(lane.all));
    }
  }

  #outline(slice, y) {
    const left = this.#xNearSight(this.run.start[slice]);
    const width = Math.max(this.#xNearSight(this.run.end[slice]) - left, 2);
    const thickness = slice === this.selected ? 2.5 : 1;
    this.pen.frame(left - 2, y - 2, width + 3, SLICE + 4, this.pen.colours.accent, thickness);
  }

  /** A canvas draws wrongly at the coordinates that a deep zoom gives. */
  #xNearSight(time) {
    return clamp(this.viewport.xOf(time), -2000, this.width + 2000);
  }

  #drawSelection(yOf) {
    const { pen, run } = this;
    for (const [earlier, later] of this.#arrows) {
      const [from, to] = [this.#xNearSight(run.end[earlier]), this.#xNearSight(run.start[later])];
      const colour = later === this.selected ? pen.colours.ink : pen.colours.accent;
      pen.arrow(from, yOf(earlier) + SLICE / 2, to, yOf(later) + SLICE / 2, colour);
    }
    for (const slice of [this.hovered, this.selected]) {
      if (slice !== null) this.#outline(slice, yOf(slice));
    }
  }

  #drawPath() {
    const { pen, viewport, run } = this;
    const y = PATH_TOP + PADDING + 1;
    const lane = { all: run.path, critical: run.path };
    const emphasis = this.#emphasis?.get(run.path);
    pen.text("critical path", viewport.left > 150 ? 12 : 8, PATH_TOP + TRACK / 2, pen.colours.ink);
    pen.box(0, PINNED - 1, this.width, 1, pen.colours.line);
    pen.within(viewport.left, PATH_TOP, viewport.width, TRACK, () => {
      drawLane(pen, viewport, lane, y, emphasis);
      if (this.selected !== null && run.isCritical(this.selected)) this.#outline(this.selected, y);
    });
  }

  #drawOverview() {
    const {
      pen,
      viewport: { left, width, least, most, from, to },
      pen: { colours },
    } = this;
    const edge = (bin) => Math.round(left + (bin * width) / this.activity.length);
    pen.box(0, 0, this.width, OVERVIEW, colours.band);
    pen.text("whole run", left > 150 ? 12 : 8, OVERVIEW / 2, colours.faint);
    this.activity.forEach((share, bin) => {
      pen.box(
        edge(bin),
        OVERVIEW,
        edge(bin + 1) - edge(bin),
        -share * (OVERVIEW - 3),
        colours.faint,
        0.4,
      );
    });
    if (this.viewport.isWhole) return;
    const x = left + ((from - least) / (most - least)) * width;
    const across = Math.max(((to - from) / (most - least)) * width, 3);
    pen.box(x, 0, across, OVERVIEW, colours.wash);
    pen.frame(x, 0, across, OVERVIEW, colours.accent);
  }

  #drawAxis({ step, times }) {
    const { pen, viewport, pointerX } = this;
    for (const time of times) {
      const [label, x] = [asMoment(time, step, viewport.to), viewport.xOf(time) + 4];
      if (x + pen.widthOf(label) < this.width)
        pen.text(label, x, OVERVIEW + AXIS / 2, pen.colours.faint);
    }
    if (pointerX >= viewport.left)
      pen.box(pointerX, OVERVIEW, 1, this.height, pen.colours.faint, 0.5);
  }
}
