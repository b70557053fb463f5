// The charts of a replay. Python gives their marks, for each epoch, in a box of this size.

const BOX = { width: 300, height: 170 };
const sequenceOf = (frame) => Math.floor(frame / data.steps);

function addAxes(svg, { x, y }) {
  const { width, height } = BOX;
  const text = (words, attributes) => add(svg, "text", { "text-anchor": "middle", ...attributes }, words);
  let frame = `M0,0H${width}V${height}H0Z`;
  for (const [at, words] of x.ticks) {
    frame += `M${at},${height}v3`;
    text(words, { x: at, y: height + 14 });
  }
  for (const [at, words] of y.ticks) {
    frame += `M0,${at}h-3`;
    text(words, { x: -5, y: at + 4, "text-anchor": "end" });
  }
  add(svg, "path", { d: frame, class: "frame" });
  text(x.label, { x: width / 2, y: height + 27 });
  text(y.label, { transform: `translate(-46 ${height / 2}) rotate(-90)` });
}

function addMarks(group, marks) {
  group.replaceChildren();
  for (const [kind, colour, d, opacity = 1] of marks) {
    if (kind === "dots") add(group, "path", { d, class: "rim" });
    add(group, "path", { d, class: kind, opacity, style: colour && `stroke: ${colour}` });
  }
}

/** A click moves to the epoch or the frame whose spot is nearest. */
function followClicks(svg, chart) {
  svg.addEventListener("click", (event) => {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const distances = chart.spots.map((spot, k) => {
      if (!spot || (chart.timeline && sequenceOf(k) !== sequenceOf(state.frame))) return Infinity;
      return Math.hypot(spot[0] - x, chart.timeline || chart.sets === "epoch" ? 0 : spot[1] - y);
    });
    update({ [chart.sets]: distances.indexOf(Math.min(...distances)) });
  });
}

function addChart(chart) {
  const figure = add(byId("charts"), "div");
  add(figure, "h3", {}, chart.title);
  const viewBox = `-57 -6 ${BOX.width + 65} ${BOX.height + 37}`;
  const svg = add(figure, "svg", { viewBox, class: "chart", role: "img", "aria-label": chart.title });
  const area = add(svg, "svg", BOX);
  const image = chart.images && add(area, "image", { ...BOX, preserveAspectRatio: "none" });
  const [fixed, moving] = [0, 1].map(() => add(area, "g", { class: "marks" }));
  const cursor = add(area, "path", { class: "cursor" });
  addAxes(svg, chart);
  addMarks(fixed, chart.fixed ?? []);
  if (chart.spots) followClicks(svg, chart);
  watch(["epoch", "frame"], () => {
    image?.setAttribute("href", chart.images[state.epoch]);
    addMarks(moving, chart.moving?.[state.epoch][chart.timeline ? sequenceOf(state.frame) : 0] ?? []);
    const spot = chart.spots?.[state[chart.sets]];
    const shape = chart.timeline ? `M${spot[0]},0V${BOX.height}` : `M${spot}m-6,0a6,6 0 0 0 12,0a6,6 0 0 0 -12,0`;
    cursor.setAttribute("d", spot ? shape : "");
  });
}

/** The maps of all the units lie side by side in one image. */
function addMaps({ title, nodes, images }) {
  const figure = add(byId("charts"), "div");
  add(figure, "h3", {}, title);
  const strip = add(figure, "div", { class: "maps" });
  const maps = nodes.map((node, k) => {
    const button = add(strip, "button");
    const map = add(add(button, "svg", { viewBox: `${k} 0 1 1`, preserveAspectRatio: "none" }), "image", {
      width: nodes.length,
      height: 1,
      preserveAspectRatio: "none",
    });
    button.append(data.nodes[node].name);
    button.addEventListener("click", () => visit(node));
    button.addEventListener("pointerenter", () => hover(`node-${node}`));
    button.addEventListener("pointerleave", () => hover(""));
    return map;
  });
  watch(["epoch"], () => maps.forEach((map) => map.setAttribute("href", images[state.epoch])));
}

data.charts.forEach(addChart);
if (data.maps) addMaps(data.maps);
