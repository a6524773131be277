// Finding slices by name. It dims the rest of the timeline, and narrows the table.

const INTERIM = " (interim)";

class Search {
  #matches = [];
  #isMatch = null; // For each of the run's strings, while there is a search.

  constructor(timeline, table) {
    Object.assign(this, { timeline, table, run: timeline.run, box: byId("search") });
    this.box.oninput = () => this.#findTyped();
    this.box.onkeydown = (event) => {
      if (event.key === "Enter") this.#step(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") this.#leave();
    };
    byId("next-match").onclick = () => this.#step(1);
    byId("previous-match").onclick = () => this.#step(-1);
    byId("only-path").onchange = () => this.#emphasise();
  }

  /** Those that a row of the table stands for. The table stays as it is. */
  findExactly(name) {
    this.box.value = name;
    this.#find(this.run.strings.map((text) => text === name || text === name + INTERIM));
    this.timeline.scroller.parentElement.scrollIntoView({ block: "nearest" });
  }

  #leave() {
    this.timeline.scroller.focus({ preventScroll: true });
    this.box.value = "";
    this.#findTyped();
  }

  #findTyped() {
    const typed = this.box.value.toLowerCase();
    this.#find(typed ? this.run.strings.map((text) => text.toLowerCase().includes(typed)) : null);
    this.table.narrow(this.#isMatch);
  }

  #find(isMatch) {
    this.#isMatch = isMatch;
    this.#matches = isMatch ? this.run.inOrder((slice) => isMatch[this.run.name[slice]]) : [];
    byId("matches").value = isMatch ? counted(this.#matches.length, "match", "matches") : "";
    byId("next-match").disabled = byId("previous-match").disabled = !this.#matches.length;
    this.#emphasise();
  }

  #emphasise() {
    const { run } = this;
    const [isMatch, onlyPath] = [this.#isMatch, byId("only-path").checked];
    const holds = (slice) =>
      (!isMatch || isMatch[run.name[slice]]) && (!onlyPath || run.isCritical(slice));
    this.timeline.emphasise(isMatch || onlyPath ? holds : null);
  }

  #step(direction) {
    if (!this.#matches.length) return;
    const place = this.timeline.step(this.#matches, direction);
    byId("matches").value = `${asCount(place + 1)} of ${asCount(this.#matches.length)}`;
  }
}
