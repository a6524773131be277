// What is said of a slice, in the tip at the pointer and in the panel for the selection.

const MOST_LINKS = 8;

function facts(pairs) {
  const items = pairs.map(([key, value]) => [
    element("dt", {}, key),
    element("dd", {}, shortened(value)),
  ]);
  return element("dl", {}, ...items.flat());
}

const heading = (name, ...badges) =>
  element("h2", {}, element("bdi", {}, shortened(name)), ...badges);

function describe(run, slice) {
  const badge = (text, more = "") => element("span", { className: `badge ${more}` }, text);
  const [kind, { track }] = [run.kindOf(slice), run.laneOf[slice]];
  const place = `${asCount(run.placeOnPath[slice] + 1)} of ${asCount(run.path.slices.length)}`;
  const title = heading(
    run.nameOf(slice),
    kind === "failed" && badge(kind, "bad"),
    kind === "skipped" && badge(kind),
    run.isCritical(slice) && badge(`critical path, ${place}`),
  );
  const times = [
    ["duration", kind === "skipped" ? "never ran" : asTime(run.length[slice])],
    ["start", asMoment(run.start[slice], Math.min(run.length[slice], run.start[slice]) / 100)],
  ];
  if (run.isOperator(slice)) {
    times.push(["wait for dependencies", asTime(run.dependencyWait[slice])]);
    times.push(["wait for a worker", asTime(run.workerWait[slice])]);
  }
  times.push(["track", track.name], ["category", run.strings[run.category[slice]]]);
  const rest = run.detailsOf(slice).filter(([key]) => key !== "outcome");
  return [title, element("div", { className: "columns" }, facts(times), facts(rest))];
}

function showDetails(timeline, slice, before, after) {
  const { run } = timeline;
  const link = (each) =>
    element("button", { onclick: () => timeline.goTo(each) }, shortened(run.nameOf(each)));
  const links = (label, slices) =>
    element(
      "div",
      { className: "links", hidden: !slices.length },
      element("span", { className: "faint" }, label),
      ...slices.slice(0, MOST_LINKS).map(link),
      slices.length > MOST_LINKS && ` and ${asCount(slices.length - MOST_LINKS)} more`,
    );
  byId("keys").hidden = slice !== null;
  if (slice === null) return byId("details").replaceChildren();
  byId("details").replaceChildren(
    ...describe(run, slice),
    links("Depends on", before),
    links("Needed by", after),
  );
}

/** For what `Timeline.at` found. */
function tipFor(run, { row, slice = null, marker = null, time, isLabel }) {
  const at = (moment) => ["at", asMoment(moment, moment / 1e4)];
  if (slice !== null) return describe(run, slice);
  if (marker !== null) {
    const { name, category, time: times } = run.markers;
    const pairs = [at(times[marker]), ["category", run.strings[category[marker]]]];
    return [heading(run.strings[name[marker]]), facts(pairs)];
  }
  if (time !== undefined) {
    const { curve } = row;
    const value = curve.value[pointAfter(curve, time) - 1];
    if (value === undefined) return [];
    if (!curve.holders) {
      return [
        heading(curve.name),
        facts([["value", asNumber(value)], at(time), ["category", curve.category]]),
      ];
    }
    return [heading(`Memory of ${curve.name}`), facts([["held", asBytes(value)], at(time)])];
  }
  if (!isLabel || row.isHeading) return [];
  const busy = row.track?.busy ?? null;
  return [
    heading(row.track?.name ?? row.label),
    facts(busy === null ? [] : [["busy", `${asPercent(busy)} of the wall time`]]),
  ];
}

function showTip(content, { clientX, clientY }) {
  const tip = byId("tip");
  tip.hidden = !content.length;
  if (tip.hidden) return;
  tip.replaceChildren(...content);
  tip.style.left = tip.style.top = "0"; // Or the edge of the window would squeeze it.
  const { offsetWidth: width, offsetHeight: height } = tip;
  const room = document.documentElement;
  const y = clientY + 18 + height > room.clientHeight ? clientY - height - 12 : clientY + 18;
  tip.style.left = `${clamp(clientX + 14, 4, room.clientWidth - width - 4)}px`;
  tip.style.top = `${Math.max(y, 4)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}
