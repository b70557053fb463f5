// What the page shows, its copy in the address, and the numerals that belong to it.
//
// The scripts compute no signal or derivative. They set all text through textContent, so that a
// name is never read as markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// `node` and `link` are what is picked, and `open` has the groups that show their units.
const START = { stage: 0, epoch: 0, frame: 0, node: null, link: null, open: [] };
const state = { ...START };
const watchers = [];

/** Call `watcher` at the start, and whenever one of some fields of the state changes. */
function watch(fields, watcher) {
  watchers.push([fields, watcher]);
}

/** Change the state. `history` is "push" for a change that Back undoes, "replace" or "none". */
function update(changes, history = "push") {
  const changed = Object.keys(changes).filter((key) => `${changes[key]}` !== `${state[key]}`);
  if (!changed.length) return;
  Object.assign(state, changes);
  for (const [fields, watcher] of watchers) {
    if (fields.some((field) => changed.includes(field))) watcher();
  }
  if (history !== "none") remember(history);
}

// The address

function address() {
  const fields = [
    ["stage", data.stages[state.stage].name.toLowerCase()],
    ["epoch", data.epochs[state.epoch]],
    ["pattern", Math.floor(state.frame / data.steps)],
    ["step", data.sequential ? state.frame % data.steps : null],
    ["unit", data.nodes[state.node]?.name],
    ["branch", state.link],
    ...state.open.map((group) => ["open", data.nodes[group].name]),
  ];
  return `#${new URLSearchParams(fields.filter(([, value]) => value != null))}`;
}

function remember(how = "push") {
  // A page inside a notebook has no address of its own.
  if (location.protocol === "about:" || address() === location.hash) return;
  history[`${how}State`](null, "", address());
}

/** The state that the address gives. What it leaves out or gets wrong is as at the start. */
function addressed() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const below = (name, count) => {
    const value = Number(fields.get(name) ?? NaN);
    return Number.isInteger(value) && value >= 0 && value < count ? value : null;
  };
  const named = (name) => data.nodes.findIndex((node) => node && node.name === name);
  const stage = data.stages.findIndex(({ name }) => name.toLowerCase() === fields.get("stage"));
  const [node, link] = [named(fields.get("unit")), below("branch", data.links.length)];
  return {
    stage: Math.max(0, stage),
    epoch: nearestEpoch(fields.get("epoch")),
    frame: below("pattern", data.frames / data.steps) * data.steps + below("step", data.steps),
    node: node < 0 ? null : node,
    link: data.links[link] ? link : null,
    open: fields.getAll("open").map(named).filter((k) => data.opens && data.nodes[k]?.size),
  };
}

// Items are nodes and links, by keys such as "link-3"

function itemOf(key) {
  const [kind, number] = key.split("-");
  return data[`${kind}s`]?.[number];
}

function pickedKeys() {
  return ["link", "node"].filter((kind) => state[kind] !== null).map((kind) => `${kind}-${state[kind]}`);
}

// Numerals. A slot is [row, column, whether to bracket a negative, the item's field to add].

const rows = { texts: [], numerals: [] };

function rawNumeral([row, column, , offset], item) {
  if (offset) column += item[offset];
  if (row === 2) return data.words[column][state.frame];
  const text = row ? data.framed[state.epoch * data.frames + state.frame] : data.fixed[state.epoch];
  if (rows.texts[row] !== text) [rows.texts[row], rows.numerals[row]] = [text, text.split(" ")];
  return rows.numerals[row][column] ?? "";
}

function numeral(slot, item) {
  const raw = rawNumeral(slot, item);
  if (slot[0] === 2) return raw;
  const text = raw.replaceAll("-", "−");
  return slot[2] && raw.startsWith("-") ? `(${text})` : text;
}

// Elements

function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = document.createElementNS(space, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.textContent = text;
  return parent.appendChild(element);
}

/** Make an element show a slot's numeral, now and when the epoch or the frame changes. */
function bind(element, slot, item) {
  element.classList.add("numeral");
  element.refresh = () => (element.textContent = numeral(slot, item));
  element.refresh();
}

/** Add some runs of typeset text to an HTML element. */
function write(parent, runs, item) {
  for (const run of runs) {
    const { text, italic, level = 0, bar, slot } = typeof run === "string" ? { text: run } : run;
    const style = `${italic ? "italic" : ""} ${bar ? "bar" : ""}`;
    const element = add(parent, ["sub", "span", "sup"][level + 1], { class: style }, text);
    if (slot) bind(element, slot, item);
  }
}

/** Add a line of formulas, which breaks before an equals sign or after a gap if it must. */
function writeLine(parent, runs, item) {
  const line = add(parent, "p");
  let clause = null;
  for (const run of runs) {
    if (!clause || (run === " = " && clause.textContent.length > 9)) {
      clause = add(line, "span", { class: "clause" });
    }
    write(clause, [run], item);
    if (typeof run === "string" && run.endsWith("   ")) clause = null;
  }
}

watch(["epoch", "frame"], () => document.querySelectorAll(".numeral").forEach((e) => e.refresh()));

/** A replay keeps only some epochs, and an address may name any. */
function nearestEpoch(name) {
  const gaps = data.epochs.map((kept) => (kept === name ? -1 : Math.abs(kept - name)));
  return Math.max(0, gaps.indexOf(Math.min(...gaps.filter((gap) => !Number.isNaN(gap)))));
}
