// Drawing on the canvas in CSS pixels, with the style sheet's colours.

const COLOURS =
  "card band line ink faint accent wash failed on-failed overhead annotation memory on-slice";

class Pen {
  #widths = new Map();

  constructor(canvas) {
    this.context = canvas.getContext("2d", { alpha: false });
    this.readTheme();
  }

  readTheme() {
    const style = getComputedStyle(document.body);
    const read = (name) => style.getPropertyValue(`--${name}`).trim();
    this.colours = Object.fromEntries(COLOURS.split(" ").map((name) => [name, read(name)]));
    this.palette = read("slices").split(/\s+/);
    this.font = `12px ${style.fontFamily}`;
  }

  colourOfRank(rank) {
    if (rank >= 0) return this.palette[rank % this.palette.length];
    return rank === OVERHEAD ? this.colours.overhead : this.colours.annotation;
  }

  begin(width, height) {
    const { context } = this;
    const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    if (context.canvas.width !== across || context.canvas.height !== down) {
      Object.assign(context.canvas, { width: across, height: down });
    }
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    Object.assign(context, { font: this.font, textBaseline: "middle" });
    this.box(0, 0, width + 1, height + 1, this.colours.card);
  }

  within(x, y, width, height, draw) {
    this.context.save();
    this.context.beginPath();
    this.context.rect(x, y, width, height);
    this.context.clip();
    draw();
    this.context.restore();
  }

  box(x, y, width, height, colour, alpha = 1) {
    this.context.fillStyle = colour;
    this.context.globalAlpha = alpha;
    this.context.fillRect(x, y, width, height);
    this.context.globalAlpha = 1;
  }

  frame(x, y, width, height, colour, thickness = 1) {
    Object.assign(this.context, { strokeStyle: colour, lineWidth: thickness });
    this.context.strokeRect(
      x + thickness / 2,
      y + thickness / 2,
      width - thickness,
      height - thickness,
    );
  }

  shape(points, fill, stroke, thickness = 1.5) {
    const { context } = this;
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x, y);
    if (fill) {
      context.closePath();
      context.fillStyle = fill;
      context.fill();
    }
    if (stroke) {
      Object.assign(context, { strokeStyle: stroke, lineWidth: thickness });
      context.stroke();
    }
  }

  arrow(fromX, fromY, toX, toY, colour) {
    const { context } = this;
    const bend = clamp((toX - fromX) / 2, 16, 80);
    Object.assign(context, { strokeStyle: colour, lineWidth: 1.5 });
    context.beginPath();
    context.moveTo(fromX, fromY);
    context.bezierCurveTo(fromX + bend, fromY, toX - bend, toY, toX - 4, toY);
    context.stroke();
    this.shape(
      [
        [toX + 1, toY],
        [toX - 6, toY - 4],
        [toX - 6, toY + 4],
      ],
      colour,
    );
  }

  widthOf(text) {
    if (!this.#widths.has(text)) this.#widths.set(text, this.context.measureText(text).width);
    return this.#widths.get(text);
  }

  /** Cut short to fit in `room`, or left out if too little would remain. */
  text(text, x, y, colour, room = 1000) {
    text = shortened(text, 200);
    const width = this.widthOf(text);
    if (width > room) {
      const letters = [...text];
      const kept = Math.floor((letters.length * (room - 10)) / width);
      if (kept < 2) return;
      text = `${letters.slice(0, kept).join("")}\u2026`;
    }
    this.context.fillStyle = colour;
    this.context.fillText(text, x, y + 0.5, room);
  }

  textEndingAt(text, x, y, colour) {
    this.text(text, x - this.widthOf(text), y, colour);
  }
}
