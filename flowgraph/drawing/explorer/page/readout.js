// What is picked or pointed at: its glow, its numbers, and a unit's list of links.

for (const svg of svgs) {
  add(svg, "g", { class: "glows" });
  add(svg, "g", { class: "scene" });
}
const view = data.view === "units" ? unitView() : branchView();
let hovered = "";

function hover(key) {
  if (key === hovered) return;
  hovered = key;
  showPick();
}

function showGlows() {
  for (const svg of svgs) {
    const glows = svg.querySelector(".glows");
    glows.replaceChildren();
    for (const key of new Set([hovered, ...pickedKeys()].filter(Boolean))) {
      add(glows, "path", { d: view.outline(key), class: "glow" });
    }
    svg.classList.toggle("pointing", Boolean(hovered));
  }
}

function showPick() {
  const item = itemOf(hovered || (pickedKeys()[0] ?? ""));
  const hint = "Point at a branch or a node to see its numbers. Click or tap to keep it.";
  byId("name").textContent = item?.name ?? "";
  byId("note").textContent = item ? (item.note ?? "") : hint;
  byId("lines").replaceChildren();
  for (const line of item ? (item.lines ?? data.templates[item.template]) : []) {
    writeLine(byId("lines"), line, item);
  }
  for (const row of byId("links").querySelectorAll("tbody tr")) {
    row.classList.toggle("picked", row.link === state.link);
  }
  showGlows();
}

/** Pick a node and bring it into view, opening its group if need be. */
function visit(k) {
  const { group } = data.nodes[k];
  const open = group === undefined || isOpen(group) ? state.open : [...state.open, group];
  hovered = "";
  update({ node: k, link: null, open });
  view.reveal(k);
}

function toggle(group) {
  const opening = !isOpen(group);
  const open = opening ? [...state.open, group] : state.open.filter((k) => k !== group);
  update({ open, node: null, link: null });
  if (opening) view.reveal(group);
  else if (!open.length) camera.fit();
}

function listLinks(title, links, side) {
  if (!links.length) return;
  const table = add(add(byId("links"), "div", { class: "list" }), "table");
  const head = add(add(table, "thead"), "tr");
  add(head, "th", {}, `${links.length} ${title}`);
  for (const column of data.columns) write(add(head, "th"), column.head);
  const size = (link) => Math.abs(rawNumeral(data.columns[0].slot, link)) || 0;
  const body = add(table, "tbody");
  for (const link of links.toSorted((a, b) => size(b) - size(a))) {
    const [row, other] = [add(body, "tr"), link.ends[side]];
    const first = add(row, "td");
    add(first, "button", {}, data.nodes[other].name).addEventListener("click", (event) => {
      event.stopPropagation();
      visit(other);
    });
    if (link.note) add(first, "small", {}, link.note);
    for (const { slot } of data.columns) bind(add(row, "td"), slot, link);
    row.link = link.k;
    row.addEventListener("click", () => update({ link: link.k }));
    row.addEventListener("pointerenter", () => hover(`link-${link.k}`));
    row.addEventListener("pointerleave", () => hover(""));
  }
}

function showLinks() {
  byId("links").replaceChildren();
  const node = data.nodes[state.node];
  const closed = data.opens && node?.size && !isOpen(node.k) ? [node.k] : [];
  for (const group of [...state.open, ...closed]) {
    const words = `${isOpen(group) ? "Close" : "Open"} ${data.nodes[group].label}`;
    add(byId("links"), "button", {}, words).addEventListener("click", () => toggle(group));
  }
  if (!node || data.view !== "units") return;
  add(byId("links"), "h3", {}, node.name);
  const links = data.links.filter((link) => link?.ends.includes(node.k) && (node.size || !link.bundle));
  listLinks("in, from", links.filter((link) => link.ends[1] === node.k), 0);
  listLinks("out, to", links.filter((link) => link.ends[0] === node.k), 1);
}

for (const line of data.cost) writeLine(byId("cost"), line);
byId("notes").textContent = data.notes.join(" ");
watch(["node", "open"], showLinks);
watch(["node", "link", "open"], showPick);
watch(Object.keys(START).filter((field) => field !== "link"), view.redraw);
