// The headline figures, what the recording lacks, and who held memory at the peak.

function showNotes(run) {
  const note = (text) =>
    element(
      "p",
      { className: "note" },
      element("strong", {}, "This profile is incomplete. "),
      text,
    );
  byId("notes").replaceChildren(...run.notes.map(note));
}

function showFigures(timeline) {
  const { run } = timeline;
  const { wall, critical, available, achieved } = run.summary;
  const figure = (id, label, value, ...remarks) =>
    element(
      "div",
      { id, className: "figure" },
      element("span", { className: "faint" }, label),
      element("strong", {}, value),
      element("span", { className: "faint" }, ...remarks),
    );
  const outcome = (kind, className) => {
    const slices = run.inOrder((slice) => run.kindOf(slice) === kind);
    const text = `${asCount(slices.length)} ${kind}`;
    const onclick = () => timeline.step(slices, 1);
    return slices.length
      ? element("button", { className, onclick, title: "Go to the next" }, text)
      : text;
  };
  const operators = asCount(run.slices.filter(run.isOperator).length);
  const workers = run.tracks.filter((track) => track.busy !== null).length;
  const fullest = run.memory.reduce((a, b) => (b.peak > a.peak ? b : a), run.memory[0]);
  byId("figures").replaceChildren(
    figure("wall", "Wall time", asTime(wall), "first start to last end"),
    figure(
      "operators",
      "Operators",
      operators,
      outcome("failed", "plain bad"),
      ", ",
      outcome("skipped", "plain"),
    ),
    figure(
      "critical",
      "Critical path",
      asTime(critical),
      counted(run.path.slices.length, "operator"),
    ),
    figure(
      "available",
      "Parallelism available",
      `${available.toFixed(2)}\u00d7`,
      "work / critical path",
    ),
    figure(
      "achieved",
      "Parallelism achieved",
      `${achieved.toFixed(2)}\u00d7`,
      `on ${counted(workers, "thread")}`,
    ),
    figure(
      "peak",
      "Peak memory",
      fullest ? asBytes(fullest.peak) : "\u2013",
      fullest ? `on ${fullest.name}` : "none recorded",
    ),
  );
}

function showPeaks({ run, viewport }) {
  const section = (curve) => {
    const holder = ([name, bytes]) =>
      withShare(
        element(
          "div",
          { className: "holder" },
          element("span", { className: "name", title: shortened(name) }, shortened(name)),
          element("span", {}, asBytes(bytes)),
        ),
        bytes / curve.peak,
      );
    const rest = curve.peak - curve.holders.reduce((sum, [, bytes]) => sum + bytes, 0);
    const holders = [
      ...curve.holders,
      ...(curve.unlisted ? [[counted(curve.unlisted, "other"), rest]] : []),
    ];
    const onclick = () => viewport.place(curve.peakTime, (viewport.most - viewport.least) / 10);
    const when =
      curve.peakTime !== undefined &&
      element(
        "button",
        { className: "badge", onclick, title: "Zoom to the peak" },
        `at ${asTime(curve.peakTime)}`,
      );
    return [
      heading(`Held at the peak of ${curve.name}: ${asBytes(curve.peak)}`, when),
      element("div", { className: "holders" }, ...holders.map(holder)),
    ];
  };
  byId("peaks").hidden = !run.memory.length;
  byId("peaks").replaceChildren(...run.memory.flatMap(section));
}
