// The view of branches: Python's scenes, as SVG.

function branchView() {
  const css = (colour) => (colour ? `var(--${colour})` : "none");
  const pointsOf = (path) => data.paths[path].slice(1).split(" ").map((p) => p.split(",").map(Number));
  const pathOf = (key) => {
    const marks = data.top.scene[key.startsWith("link") ? "lines" : "shapes"];
    return marks.find(([own]) => own === key)?.[1];
  };
  const lines = data.top.scene.lines.filter(([key]) => key).map(([key, path]) => [key, pointsOf(path)]);

  function paint(side) {
    const { scene } = panelOf(side);
    const root = svgs[side].querySelector(".scene");
    root.replaceChildren();
    for (const [layer, end] of [["lines", ""], ["shapes", "Z"]]) {
      const group = add(root, "g", { class: layer });
      for (const [key, path, stroke, width, fill] of scene[layer]) {
        const style = `stroke: ${css(stroke)}; fill: ${css(fill)}; stroke-width: ${width}`;
        add(group, "path", { d: data.paths[path] + end, style, "data-key": key });
      }
    }
    for (const [key, colour, anchor, runs] of scene.labels) {
      const style = `fill: ${css(colour)}; text-anchor: ${anchor}`;
      const label = add(root, "text", { style, "data-key": key });
      for (const [text, x, y, size, italic, slot] of runs) {
        const run = add(label, "tspan", { x, y, "font-size": size, class: italic ? "italic" : null }, text);
        if (slot) bind(run, slot);
      }
    }
  }

  /** Where gains are not written out, they show as colour and width. */
  function tint(side) {
    const { links } = panelOf(side);
    for (const path of links ? svgs[side].querySelectorAll("path[data-key^=link]") : []) {
      const link = itemOf(path.dataset.key);
      if (!link.weight) continue;
      const shade = shadeOf(links, link);
      path.style.stroke = colourOf(shade);
      if (path.parentElement.matches(".lines")) path.style.strokeWidth = 0.6 + 1.8 * strengthOf(shade);
      else if (path.style.fill !== css("paper")) path.style.fill = colourOf(shade);
    }
  }

  paint(0);
  watch(["stage"], () => paint(1));
  return {
    redraw: () => [0, 1].forEach(tint),
    outline: (key) => data.paths[pathOf(key)] + (key.startsWith("node") ? "Z" : ""),
    reveal: (node) => camera.reveal(...pointsOf(pathOf(`node-${node}`))[0], 0),
    links: () => data.links.map((link) => link.k),
    keyAt(point, event) {
      const symbol = event.target.closest("text, .shapes path")?.dataset.key;
      return symbol ?? nearestLine(lines, point, event);
    },
  };
}
