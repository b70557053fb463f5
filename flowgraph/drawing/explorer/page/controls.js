// The controls, the keys and the pointer. Each changes the state, and shows it when it changes.

// Stages

data.stages.forEach((stage, number) => {
  const label = add(byId("stages"), "label", {}, stage.name);
  const radio = add(label, "input", { type: "radio", name: "stage", autocomplete: "off" });
  radio.addEventListener("change", () => update({ stage: number }));
  watch(["stage"], () => (radio.checked = state.stage === number));
});

watch(["stage", "open"], () => {
  byId("story").replaceChildren();
  write(byId("story"), data.stages[state.stage].story);
  sections[1].classList.toggle("waiting", state.stage === 0);
  sections.forEach((section, side) => {
    section.querySelector("h2").textContent = panelOf(side).title;
    showLegends(section, panelOf(side));
  });
});

// Sliders. Back undoes a whole drag.

function slider(id, count, read, change, name) {
  const input = byId(id);
  Object.assign(input, { min: 0, max: count - 1 });
  input.parentElement.hidden = count < 2;
  input.addEventListener("input", () => update(change(input.valueAsNumber), "none"));
  input.addEventListener("change", () => remember());
  watch(["epoch", "frame"], () => {
    input.value = read();
    input.nextElementSibling.textContent = name(read());
    input.setAttribute("aria-valuetext", name(read()));
  });
}

const stepOf = (frame) => frame % data.steps;
const patternWord = data.sequential ? "sequence" : "pattern";
const epochName = (k) => (data.epochs[k] === "final" ? "as it is now" : `epoch ${data.epochs[k]}`);
slider("epoch", data.epochs.length, () => state.epoch, (epoch) => ({ epoch }), epochName);
slider(
  "pattern",
  data.frames / data.steps,
  () => sequenceOf(state.frame),
  (k) => ({ frame: k * data.steps + stepOf(state.frame) }),
  (k) => `${patternWord} ${k}`,
);
slider(
  "step",
  data.steps,
  () => stepOf(state.frame),
  (k) => ({ frame: sequenceOf(state.frame) * data.steps + k }),
  (k) => `step ${k}`,
);

// Playing

let player = 0;

function pause() {
  clearInterval(player);
  player = 0;
  byId("play").textContent = "Play";
}

byId("play").addEventListener("click", () => {
  const stop = () => (pause(), remember());
  if (player) return stop();
  const last = data.epochs.length - 1;
  if (state.epoch === last) update({ epoch: 0 }, "none");
  byId("play").textContent = "Pause";
  player = setInterval(() => {
    update({ epoch: Math.min(state.epoch + 1, last) }, "none");
    if (state.epoch === last) stop();
  }, Math.min(400, 8000 / last));
});
byId("epoch").addEventListener("input", pause);

// Finding units and branches

const search = byId("search");
const bare = (name) => name.replace(/[\u2068\u2069]/g, "");
const names = data.nodes.map((node) => (node ? bare(node.name) : ""));
for (const value of names.filter(Boolean)) add(byId("names"), "option", { value });

/** The node with a name, or else the first whose name starts with it or holds it, in any case. */
function find(text) {
  const [lower, sought] = [names.map((name) => name.toLowerCase()), text.trim().toLowerCase()];
  const places = [
    names.indexOf(text),
    lower.indexOf(sought),
    lower.findIndex((name) => name.startsWith(sought)),
    lower.findIndex((name) => name.includes(sought)),
  ];
  return places.find((k) => k >= 0);
}

function submitSearch() {
  if (!search.value.trim()) return update({ node: null });
  const found = find(search.value);
  if (found !== undefined) return visit(found);
  search.setCustomValidity("No unit has such a name.");
  search.reportValidity();
}

search.addEventListener("keydown", (event) => event.key === "Enter" && submitSearch());
search.addEventListener("input", (event) => {
  search.setCustomValidity("");
  const typed = /^(insertText|insertComposition|delete)/.test(event.inputType ?? "");
  if (!search.value || (!typed && names.includes(search.value))) submitSearch();
});
watch(["node"], () => {
  search.value = names[state.node] ?? "";
  search.setCustomValidity("");
});

const list = byId("branch");
list.hidden = data.view === "units"; // there, each unit lists its own links
for (const link of list.hidden ? [] : data.links.toSorted((a, b) => b.weight - a.weight)) {
  add(list, "option", { value: link.k }, link.name);
}
list.addEventListener("change", () => update({ node: null, link: list.value ? Number(list.value) : null }));
watch(["link"], () => (list.value = state.link ?? ""));

// The pictures

function pick(key) {
  const [kind, number] = [key.split("-")[0], Number(key.split("-")[1])];
  hovered = "";
  if (kind === "link") update({ link: number, node: data.view === "units" ? state.node : null });
  else if (kind !== "node") update({ link: null, node: null });
  else if (data.opens && itemOf(key).size) toggle(number);
  else visit(number);
  showPick();
}

function pickNext(way) {
  const links = view.links();
  const place = links.indexOf(state.link);
  if (links.length) pick(`link-${links.at((place < 0 && way < 0 ? -1 : place + way) % links.length)}`);
}

const KEYS = {
  ArrowLeft: () => camera.pan(40, 0),
  ArrowRight: () => camera.pan(-40, 0),
  ArrowUp: () => camera.pan(0, 40),
  ArrowDown: () => camera.pan(0, -40),
  "+": () => camera.zoom(1.25),
  "=": () => camera.zoom(1.25),
  "-": () => camera.zoom(0.8),
  0: () => camera.fit(),
  n: () => pickNext(1),
  p: () => pickNext(-1),
  Escape: () => pick(""),
};

for (const svg of svgs) {
  followPointers(svg, {
    hover: (point, event) => hover(point ? view.keyAt(point, event) : ""),
    click: (point, event) => pick(view.keyAt(point, event)),
  });
  svg.addEventListener("keydown", (event) => {
    const action = KEYS[event.key] ?? KEYS[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
byId("zoom-in").addEventListener("click", KEYS["+"]);
byId("zoom-out").addEventListener("click", KEYS["-"]);
byId("fit").addEventListener("click", KEYS[0]);
sections.forEach((section, side) => {
  const button = section.querySelector(".enlarge");
  button.addEventListener("click", () => {
    const alone = (sections[1 - side].hidden = !sections[1 - side].hidden);
    button.textContent = alone ? "Both" : "Enlarge";
    camera.measure();
  });
});
const moveView = camera.onMove;
camera.onMove = () => (moveView(), showGlows());

// The start

function refit() {
  readTheme();
  camera.measure();
  view.redraw();
}

function revealAddressed() {
  const node = state.node ?? state.open.at(-1);
  if (node !== undefined) view.reveal(node);
}

Object.assign(state, addressed());
for (const [, watcher] of watchers) watcher();
refit();
revealAddressed();
new ResizeObserver(refit).observe(document.querySelector("main"));
darkMode.addEventListener("change", refit);
addEventListener("hashchange", () => {
  pause();
  update(addressed(), "none");
  revealAddressed();
});
