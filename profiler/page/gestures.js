// The mouse, fingers and keys.

const DRAG = 4; // A press that moves fewer pixels than this is a click.
const WHEEL_PAUSE = 400; // Milliseconds without a turn, after which a new gesture begins.

function pointOf(event, canvas) {
  const { left, top } = canvas.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

function fitSelection({ selected, run, viewport }) {
  if (selected !== null) viewport.fit(run.start[selected], run.end[selected]);
}

function followWheel(timeline) {
  const { canvas, viewport } = timeline;
  let lastZoom = -Infinity;
  const turn = (event) => {
    const { x } = pointOf(event, canvas);
    if (x < viewport.left) return; // Over the names, it scrolls.
    const unit = [1, 30, 400][event.deltaMode];
    const [across, down] = [event.deltaX * unit, event.deltaY * unit];
    if (event.shiftKey || Math.abs(across) > Math.abs(down)) {
      viewport.pan(across || down);
    } else {
      // With nothing left to zoom out of, the page scrolls, so the timeline is no trap.
      const isNew = event.timeStamp - lastZoom > WHEEL_PAUSE;
      if (down > 0 && viewport.isWhole && isNew && !event.ctrlKey) return;
      lastZoom = event.timeStamp;
      // A pinch on a touchpad comes as small turns with Ctrl.
      viewport.zoom(Math.exp(clamp(-down * (event.ctrlKey ? 0.01 : 0.003), -1, 1)), x);
    }
    hideTip();
    event.preventDefault();
  };
  canvas.addEventListener("wheel", turn, { passive: false });
}

function followPointers(timeline) {
  const { canvas, viewport, scroller } = timeline;
  const pressed = new Map();
  let origin = null;
  let isDrag = false;

  const isOverview = ({ x, y }) => y < OVERVIEW && x >= viewport.left;
  const centreOn = ({ x }) => {
    const share = (x - viewport.left) / viewport.width;
    viewport.place(viewport.least + share * (viewport.most - viewport.least), viewport.span);
  };
  const hover = (event, point) => {
    const found = point ? timeline.at(point.x, point.y) : {};
    timeline.hovered = found.slice ?? null;
    timeline.pointerX = point ? Math.round(point.x) : null;
    canvas.style.cursor = timeline.hovered !== null || found.row?.isHeading ? "pointer" : "";
    showTip(tipFor(timeline.run, found), event);
    timeline.redraw();
  };
  const drag = (from, to, other) => {
    if (other) {
      const apart = (point) => Math.max(Math.hypot(point.x - other.x, point.y - other.y), 10);
      viewport.pan((from.x - to.x) / 2);
      viewport.zoom(apart(to) / apart(from), (to.x + other.x) / 2);
    } else if (isOverview(origin)) {
      centreOn(to);
    } else {
      viewport.pan(from.x - to.x);
      scroller.scrollTop += from.y - to.y;
    }
  };

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    origin = pointOf(event, canvas);
    pressed.set(event.pointerId, origin);
    isDrag = pressed.size > 1;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const [last, point] = [pressed.get(event.pointerId), pointOf(event, canvas)];
    if (!last) return hover(event, point);
    isDrag ||= Math.hypot(point.x - origin.x, point.y - origin.y) >= DRAG;
    if (!isDrag) return;
    hover(event, null);
    canvas.style.cursor = "grabbing";
    drag(
      last,
      point,
      [...pressed.values()].find((each) => each !== last),
    );
    pressed.set(event.pointerId, point);
  };
  canvas.onpointerup = (event) => {
    canvas.style.cursor = "";
    if (!pressed.delete(event.pointerId) || isDrag) return;
    const found = timeline.at(origin.x, origin.y);
    if (isOverview(origin)) centreOn(origin);
    else if (found.row?.isHeading) timeline.toggle(found.row.group);
    else timeline.select(found.slice ?? null);
    hideTip();
  };
  canvas.onpointercancel = (event) => pressed.delete(event.pointerId);
  canvas.onpointerleave = (event) => hover(event, null);
  canvas.ondblclick = () => timeline.hovered === null || fitSelection(timeline);
}

function followKeys(timeline) {
  const { viewport, run, scroller } = timeline;
  const alongTrack = (direction) => {
    const lane = run.laneOf[timeline.selected ?? 0];
    if (lane) timeline.step(lane.all.slices, direction);
  };
  const zoomAt = () => (timeline.pointerX >= viewport.left ? timeline.pointerX : undefined);
  const bindings = [
    ["+ = w", () => viewport.zoom(1.5, zoomAt())],
    ["- _ s", () => viewport.zoom(1 / 1.5, zoomAt())],
    ["arrowleft a", () => viewport.pan(-viewport.width / 8)],
    ["arrowright d", () => viewport.pan(viewport.width / 8)],
    ["0", () => viewport.reset()],
    ["f", () => fitSelection(timeline)],
    ["[", () => timeline.step(run.path.slices, -1)],
    ["]", () => timeline.step(run.path.slices, 1)],
    [",", () => alongTrack(-1)],
    [".", () => alongTrack(1)],
    ["escape", () => timeline.select(null)],
    ["/", () => byId("search").select()],
  ];
  addEventListener("keydown", (event) => {
    const isShortcut =
      event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"));
    if (isShortcut || event.target === byId("search")) return;
    const binding = bindings.find(([keys]) => keys.split(" ").includes(event.key.toLowerCase()));
    if (!binding) return;
    event.preventDefault();
    hideTip();
    binding[1]();
  });
  scroller.addEventListener("scroll", hideTip);
  addEventListener("scroll", hideTip);
  byId("zoom-in").onclick = () => viewport.zoom(2);
  byId("zoom-out").onclick = () => viewport.zoom(1 / 2);
  byId("reset").onclick = () => viewport.reset();
}
