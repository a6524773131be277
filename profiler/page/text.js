// Numbers as text, and text as elements. A user's name only ever becomes a text node.

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === ""));
  return made;
}

/** An element whose background is a bar, filled to `share` of its width. */
function withShare(made, share) {
  made.classList.add("share");
  made.style.setProperty("--share", `${100 * (share || 0)}%`);
  return made;
}

const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "\u00b5s"],
  [1, "ns"],
];
const BYTE_UNITS = [
  [1e12, "TB"],
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
  [1, "B"],
];

const unitFor = (value, units) => units.find(([size]) => value >= size * 0.9995) ?? units.at(-1);

function inUnits(value, units) {
  const [size, unit] = unitFor(Math.abs(value), units);
  const scaled = value / size;
  return `${size === 1 || scaled >= 99.95 ? scaled.toFixed(0) : scaled.toPrecision(3)} ${unit}`;
}

const asTime = (nanoseconds) => inUnits(nanoseconds, TIME_UNITS);
const asBytes = (bytes) => inUnits(bytes, BYTE_UNITS);
const asCount = (count) => count.toLocaleString("en-US");
const asPercent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, one, many = `${one}s`) => `${asCount(count)} ${count === 1 ? one : many}`;
const shortened = (text, most = 400) =>
  text.length > most ? `${text.slice(0, most)}\u2026` : text;

function asNumber(value) {
  if (Math.abs(value) >= 1e15) return value.toExponential(3);
  return Math.abs(value) >= 1000 ? asCount(value) : String(Number(value.toPrecision(5)));
}

/** In the unit that suits `largest`, with the digits that tell it from a moment `step` away. */
function asMoment(time, step, largest = time) {
  const [size, unit] = unitFor(largest, TIME_UNITS);
  const digits = clamp(Math.ceil(Math.log10(size / Math.max(step, 1)) - 1e-9), 0, 9);
  return `${(time / size).toFixed(digits)} ${unit}`;
}
