// Unpacks the run and puts the parts together.

/** It is the system's, until the button is pressed. */
function followTheme(onChange) {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const set = (isDark) => {
    dataset.theme = isDark ? "dark" : "light";
    onChange();
  };
  system.addEventListener("change", () => set(system.matches));
  byId("theme").onclick = () => set(dataset.theme !== "dark");
  set(system.matches);
}

async function main() {
  let repaint = () => {};
  followTheme(() => repaint());
  const run = new Run(await unpack(byId("data").textContent));
  showNotes(run);
  if (run.isEmpty) {
    byId("status").textContent =
      "Nothing was recorded. A profile has the operators that are pushed while it is on.";
    return;
  }
  byId("status").hidden = true;
  document.querySelector("main").hidden = false;

  const timeline = new Timeline(run, (...selection) => showDetails(timeline, ...selection));
  const table = new Table(run, timeline.pen);
  const search = new Search(timeline, table);
  table.onChoose = (name) => search.findExactly(name);
  showFigures(timeline);
  showPeaks(timeline);
  followWheel(timeline);
  followPointers(timeline);
  followKeys(timeline);
  repaint = () => {
    timeline.pen.readTheme();
    timeline.redraw();
    table.show();
  };
}

main().catch((error) => {
  Object.assign(byId("status"), {
    hidden: false,
    textContent: `This profile cannot be shown: ${error}`,
  });
  throw error;
});
