// Pan and zoom. Both pictures share one camera, so a branch stays level with its twin.

const sections = [byId("top"), byId("bottom")];
const svgs = sections.map((section) => section.querySelector("svg"));
const panelOf = (side) => (side ? data.stages[state.stage] : data.top);

const camera = {
  x: 0, // the point of the scene that is in the middle of a picture
  y: 0,
  scale: 1, // pixels for each of the scene's points
  width: 1,
  height: 1,
  moved: false,
  onMove: () => {},

  look(changes) {
    Object.assign(this, { moved: true }, changes);
    const [width, height] = [this.width / this.scale, this.height / this.scale];
    const box = [this.x - width / 2, this.y - height / 2, width, height];
    for (const svg of svgs) svg.setAttribute("viewBox", box.join(" "));
    this.onMove();
  },

  toScreen(x, y) {
    return [(x - this.x) * this.scale + this.width / 2, (y - this.y) * this.scale + this.height / 2];
  },

  toScene(x, y) {
    return [(x - this.width / 2) / this.scale + this.x, (y - this.height / 2) / this.scale + this.y];
  },

  /** The scale at which a box fits in a picture, short of making its type huge. */
  fitting([left, top, right, bottom], width = this.width, height = this.height) {
    return Math.min(width / (right - left + 16), height / (bottom - top + 10), theme.rem / 5.5);
  },

  fit() {
    const [left, top, right, bottom] = data.bounds;
    const scale = this.fitting(data.bounds);
    this.look({ x: (left + right) / 2, y: (top + bottom) / 2, scale, moved: false });
  },

  pan(dx, dy) {
    this.look({ x: this.x - dx / this.scale, y: this.y - dy / this.scale });
  },

  /** Zoom about a pixel of the picture. */
  zoom(factor, px = this.width / 2, py = this.height / 2) {
    const scale = Math.max(this.fitting(data.bounds) / 3, Math.min(this.scale * factor, 80));
    const [x, y] = this.toScene(px, py);
    const kept = this.scale / scale;
    this.look({ x: x + (this.x - x) * kept, y: y + (this.y - y) * kept, scale });
  },

  /** Centre on a point with at least some scale, unless it can already be seen well. */
  reveal(x, y, least) {
    const [px, py] = this.toScreen(x, y);
    const inside = Math.abs(px / this.width - 0.5) < 0.47 && Math.abs(py / this.height - 0.5) < 0.47;
    if (inside && this.scale >= least) return;
    const [scale, [left, top, right, bottom]] = [Math.max(this.scale, least), data.bounds];
    // Near an edge of the scene, the point moves off centre rather than leave the picture empty.
    const kept = (at, low, high, pixels) => {
      const half = Math.min(pixels / scale, high - low) / 2;
      return Math.max(low + half, Math.min(at, high - half));
    };
    this.look({ x: kept(x, left, right, this.width), y: kept(y, top, bottom, this.height), scale });
  },

  /** Put the pictures side by side if that makes them larger, and take their size. */
  measure() {
    const main = document.querySelector("main");
    const { clientWidth: width, clientHeight: height } = main;
    const beside = this.fitting(data.bounds, width / 2, height - 3 * theme.rem);
    const stacked = this.fitting(data.bounds, width, height / 2 - 2 * theme.rem);
    const shown = sections.filter((section) => !section.hidden);
    main.classList.toggle("beside", shown.length > 1 && beside > 1.1 * stacked);
    const picture = shown[0].querySelector(".picture");
    Object.assign(this, { width: picture.clientWidth || 1, height: picture.clientHeight || 1 });
    if (this.moved) this.look({});
    else this.fit();
  },
};

/** Follow mice and fingers on a picture. The handlers get a point of the scene, and the event. */
function followPointers(svg, { hover, click }) {
  const pressed = new Map();
  let dragged = false;
  let first = null;
  const pixelOf = (event) => {
    const { left, top } = svg.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const grip = () => {
    const [a, b = a] = pressed.values();
    return [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2, Math.hypot(a[0] - b[0], a[1] - b[1])];
  };
  svg.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    pressed.set(event.pointerId, pixelOf(event));
    [dragged, first] = [pressed.size > 1, event];
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!pressed.size) return hover(camera.toScene(...pixelOf(event)), event);
    if (!pressed.has(event.pointerId)) return;
    dragged ||= Math.hypot(event.clientX - first.clientX, event.clientY - first.clientY) > 5;
    if (!dragged) return;
    const [x0, y0, gap0] = grip();
    pressed.set(event.pointerId, pixelOf(event));
    const [x, y, gap] = grip();
    camera.pan(x - x0, y - y0);
    if (gap0 && gap) camera.zoom(gap / gap0, x, y);
  });
  svg.addEventListener("pointerup", (event) => {
    if (pressed.has(event.pointerId) && !dragged) click(camera.toScene(...pixelOf(first)), first);
  });
  svg.addEventListener("lostpointercapture", (event) => pressed.delete(event.pointerId));
  svg.addEventListener("pointerleave", (event) => hover(null, event));
  const onWheel = (event) => {
    event.preventDefault();
    // A pinch on a touchpad arrives as small turns of the wheel, with Ctrl.
    const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 4 : 1);
    camera.zoom(Math.exp(-pixels / 500), ...pixelOf(event));
  };
  svg.addEventListener("wheel", onWheel, { passive: false });
}

/** The key of the nearest of some [key, points] to a point, if a pointer could have meant it. */
function nearestLine(lines, [x, y], event) {
  let best = "";
  let least = ((event.pointerType === "touch" ? 16 : 8) / camera.scale) ** 2;
  for (const [key, points] of lines) {
    for (let k = 1; k < points.length; k++) {
      const [a, b] = [points[k - 1], points[k]];
      const [dx, dy, px, py] = [b[0] - a[0], b[1] - a[1], x - a[0], y - a[1]];
      const along = Math.max(0, Math.min(1, (px * dx + py * dy) / (dx * dx + dy * dy || 1)));
      const square = (px - along * dx) ** 2 + (py - along * dy) ** 2;
      if (square < least) [best, least] = [key, square];
    }
  }
  return best;
}
