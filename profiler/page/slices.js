// Drawing slices. The work is bounded by the plot's width, however many there are.

const SLICE = LANE - 2; // Its height.
const DIMMED = 0.2;

/**
 * Calls `draw(slice, x, width, cover)` for what is in sight. Slices that end within one pixel come
 * as one, and `cover` is the share of that pixel which they fill.
 */
function forEachVisible(series, viewport, draw) {
  const { run, slices, timeBefore } = series;
  for (let at = series.firstEndingAfter(viewport.from); at < slices.length;) {
    const slice = slices[at];
    if (run.start[slice] > viewport.to) break;
    const left = Math.max(viewport.xOf(run.start[slice]), viewport.left - 4);
    const width = Math.min(viewport.xOf(run.end[slice]), viewport.right + 4) - left;
    if (width >= 1) {
      draw(slice, left, width, 1);
      at += 1;
    } else {
      const pixel = Math.floor(left);
      const next = series.firstEndingAfter(viewport.timeAt(pixel + 1), at + 1);
      draw(slice, pixel, 1, Math.min((timeBefore[next] - timeBefore[at]) / viewport.perPixel, 1));
      at = next;
    }
  }
}

/** `least` is the strength of a pixel that is nearly empty, and `most` that of a full one. */
function drawSeries(pen, viewport, series, y, least = 0.5, most = 1) {
  const { run } = series;
  forEachVisible(series, viewport, (slice, x, width, cover) => {
    const rank = run.rankOf(slice);
    const hasFailed = run.kindOf(slice) === "failed";
    const fill = hasFailed ? pen.colours.failed : pen.colourOfRank(rank);
    pen.box(x, y, width > 3 ? width - 1 : width, SLICE, fill, least + (most - least) * cover);
    if (width < 26) return;
    const left = Math.max(x, viewport.left) + (hasFailed ? 16 : 4);
    const ink = most < 1 ? "faint" : hasFailed ? "on-failed" : rank < 0 ? "ink" : "on-slice";
    pen.text(run.nameOf(slice), left, y + SLICE / 2 - 1, pen.colours[ink], x + width - left - 3);
  });
}

/** `emphasis` is the part of the lane that is not dimmed, if any is. */
function drawLane(pen, viewport, lane, y, emphasis) {
  if (emphasis) drawSeries(pen, viewport, lane.all, y, DIMMED / 2, DIMMED);
  drawSeries(pen, viewport, emphasis ?? lane.all, y, emphasis ? 1 : 0.5);
  forEachVisible(lane.critical, viewport, (_, x, width) => {
    if (width > 5) pen.frame(x, y, width - 1, SLICE, pen.colours.ink);
    pen.box(x, y + SLICE - 3, width > 5 ? width - 1 : width, 4, pen.colours.ink);
  });
  if (lane.track) drawOutcomes(pen, viewport, lane, y + SLICE / 2);
}

/** These signs keep their size at any zoom, since a failure may take no time at all. */
function drawOutcomes(pen, viewport, { skipped, failed }, y) {
  const { colours } = pen;
  const spaced = (draw) => {
    let last = -Infinity;
    return (_, x, width) => {
      if (x - last < 5) return;
      last = x;
      draw(width > 14 ? Math.max(x, viewport.left) + 7 : x + width / 2);
    };
  };
  forEachVisible(
    skipped,
    viewport,
    spaced((x) => {
      pen.shape(
        [
          [x - 6, y],
          [x, y - 6],
          [x + 6, y],
          [x, y + 6],
        ],
        colours.card,
        colours.faint,
      );
    }),
  );
  forEachVisible(
    failed,
    viewport,
    spaced((x) => {
      pen.box(x - 6, y - 6, 12, 12, colours.failed);
      pen.shape(
        [
          [x - 3, y - 3],
          [x + 3, y + 3],
        ],
        null,
        colours["on-failed"],
      );
      pen.shape(
        [
          [x - 3, y + 3],
          [x + 3, y - 3],
        ],
        null,
        colours["on-failed"],
      );
    }),
  );
}

/** How busy the workers were in each of `bins` parts of the whole run, from 0 to 1. */
function activityOf(run, viewport, bins) {
  const sums = new Float64Array(bins);
  const binOf = (time) => ((time - viewport.least) / (viewport.most - viewport.least)) * bins;
  for (const slice of run.slices) {
    if (!run.isOperator(slice)) continue;
    const [from, to] = [binOf(run.start[slice]), binOf(run.end[slice])];
    for (let bin = Math.floor(from); bin < to; bin++) {
      sums[bin] += Math.min(to, bin + 1) - Math.max(from, bin);
    }
  }
  const most = Math.max(...sums) || 1;
  return sums.map((sum) => sum / most);
}
