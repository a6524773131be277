// Drawing memory, counters and markers.

const pointAfter = (curve, time, from = 0) =>
  firstWhere(from, curve.time.length, (at) => curve.time[at] > time);

/** A curve of steps. Each pixel spans its least and greatest values, so that no spike is lost. */
function drawCurve(pen, viewport, curve, top, height) {
  const colour = curve.holders ? pen.colours.memory : pen.colours.accent;
  const range = curve.high - curve.low || 1;
  const yOf = (value) => top + height - 4 - ((value - curve.low) / range) * (height - 10);
  let at = pointAfter(curve, viewport.from);
  const points = at ? [[viewport.left, yOf(curve.value[at - 1])]] : [];
  while (at < curve.time.length && curve.time[at] <= viewport.to) {
    const x = Math.floor(viewport.xOf(curve.time[at]));
    const next = pointAfter(curve, viewport.timeAt(x + 1), at + 1);
    let [low, high] = [Infinity, -Infinity];
    points.push([x, yOf(curve.value[at - 1] ?? 0)]);
    for (; at < next; at++) {
      low = Math.min(low, curve.value[at]);
      high = Math.max(high, curve.value[at]);
    }
    if (low < high) points.push([x, yOf(low)], [x, yOf(high)]);
    points.push([x, yOf(curve.value[at - 1])]);
  }
  if (!points.length) return;
  points.push([viewport.right, points.at(-1)[1]]);

  // Boxes, since a path with thousands of reversals is slow to fill and to stroke.
  for (let at = 1; at < points.length; at++) {
    const [[x, y], [nextX, nextY]] = [points[at - 1], points[at]];
    if (nextX > x) pen.box(x, y, nextX - x, yOf(0) - y, colour, 0.2);
    pen.box(x, Math.round(Math.min(y, nextY)), nextX - x + 1, Math.abs(nextY - y) + 1, colour);
  }
  if (curve.peakTime === undefined) return;
  const [x, y] = [Math.floor(viewport.xOf(curve.peakTime)), yOf(curve.peak)];
  pen.shape(
    [
      [x - 4, y - 6],
      [x + 5, y - 6],
      [x + 0.5, y],
    ],
    pen.colours.ink,
  );
}

function drawMarkers(pen, viewport, run, top) {
  const { markers } = run;
  let at = pointAfter(markers, viewport.from);
  while (at < markers.time.length && markers.time[at] <= viewport.to) {
    const x = Math.floor(viewport.xOf(markers.time[at]));
    const next = pointAfter(markers, viewport.timeAt(x + 3), at + 1);
    const room = Math.min(viewport.xOf(markers.time[next] ?? Infinity), viewport.right) - x - 14;
    pen.box(x, top + 5, 1, TRACK - 8, pen.colours.accent);
    pen.shape(
      [
        [x, top + 5],
        [x + 8, top + 9],
        [x, top + 13],
      ],
      pen.colours.accent,
    );
    if (room > 12)
      pen.text(run.strings[markers.name[at]], x + 11, top + TRACK / 2, pen.colours.ink, room);
    at = next;
  }
}

/** The closest within `reach`, or else null. */
function markerNear(markers, time, reach) {
  const after = pointAfter(markers, time);
  const distance = (at) => Math.abs((markers.time[at] ?? Infinity) - time);
  const closest = distance(after - 1) < distance(after) ? after - 1 : after;
  return distance(closest) <= reach ? closest : null;
}
