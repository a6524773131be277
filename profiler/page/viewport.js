// Which stretch of time is in sight, and where each moment lies on the canvas.

const NARROWEST = 50; // Nanoseconds.

class Viewport {
  left = 0; // The plot's edge and width, in CSS pixels.
  width = 1;

  constructor(run, onChange) {
    const margin = Math.max((run.last - run.first) * 0.01, NARROWEST);
    [this.least, this.most] = [run.first - margin, run.last + margin];
    [this.from, this.to] = [this.least, this.most];
    this.onChange = onChange;
  }

  get span() {
    return this.to - this.from;
  }
  get right() {
    return this.left + this.width;
  }
  get perPixel() {
    return this.span / this.width;
  }
  get isWhole() {
    return this.span >= (this.most - this.least) * (1 - 1e-9);
  }

  xOf(time) {
    return this.left + (time - this.from) / this.perPixel;
  }
  timeAt(x) {
    return this.from + (x - this.left) * this.perPixel;
  }

  /** Shows `span`, as far as the run allows, with `time` at `share` of the plot's width. */
  place(time, span, share = 0.5) {
    span = clamp(span, NARROWEST, this.most - this.least);
    this.from = clamp(time - share * span, this.least, this.most - span);
    this.to = this.from + span;
    this.onChange();
  }

  reset() {
    this.place(this.least, Infinity);
  }
  pan(pixels) {
    this.place(this.from + pixels * this.perPixel, this.span, 0);
  }
  fit(start, end) {
    this.place((start + end) / 2, Math.max((end - start) * 1.5, 1000));
  }

  zoom(factor, x = this.left + this.width / 2) {
    this.place(this.timeAt(x), this.span / factor, (x - this.left) / this.width);
  }

  /** Moves no more than it takes to make a slice plain to see. */
  reveal(start, end) {
    const length = end - start;
    const isTiny = length > NARROWEST && length < 4 * this.perPixel;
    if (isTiny) this.place((start + end) / 2, length * 30);
    else if (start < this.from || end > this.to) {
      this.place((start + end) / 2, Math.max(this.span, length * 1.5));
    }
  }

  /** Round moments, at least `pixels` apart. */
  ticks(pixels) {
    const least = Math.max(pixels * this.perPixel, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const times = [];
    for (let at = Math.ceil(Math.max(this.from, 0) / step); at * step <= this.to; at++) {
      times.push(at * step);
    }
    return { step, times };
  }
}
