// Numbers as colours, on the style sheet's scale. A tint names the numerals and their limit.

const SHADES = 15; // on each side of 0
const darkMode = matchMedia("(prefers-color-scheme: dark)");
const theme = {};

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  for (const name of ["ink", "grey", "paper", "panel", "serif"]) {
    theme[name] = style.getPropertyValue(`--${name}`);
  }
  theme.rem = parseFloat(style.fontSize);
  const stops = style.getPropertyValue("--ramp").match(/#\w{6}/g).map(
    (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)),
  );
  theme.ramp = Array.from({ length: 2 * SHADES + 1 }, (_, k) => {
    const along = (k / (2 * SHADES)) * (stops.length - 1);
    const first = Math.min(Math.floor(along), stops.length - 2);
    const mixed = stops[first].map((part, c) => part + (stops[first + 1][c] - part) * (along - first));
    return `rgb(${mixed.map(Math.round)})`;
  });
}

/** A whole number from -SHADES to SHADES, or NaN for an item without a value. */
function shadeOf(tint, item) {
  const share = Number(rawNumeral(tint.slot, item)) / Number(rawNumeral(tint.limit, item));
  return Math.round(SHADES * Math.max(-1, Math.min(1, share)));
}

const colourOf = (shade) => theme.ramp[shade + SHADES] ?? theme.grey;
const strengthOf = (shade) => (Number.isNaN(shade) ? 0.2 : Math.abs(shade) / SHADES);

/** Groups and bundles have scales of their own. The legend gives those while none is open. */
function showLegends(section, panel) {
  const legends = section.querySelector(".legends");
  const folded = data.folded && !state.open.length;
  const item = { level: Number(folded) };
  legends.replaceChildren();
  for (const [sign, pooled, tint] of [["○ ", "mean ", panel.nodes], ["→ ", "Σ ", panel.links]]) {
    if (!tint) continue;
    const legend = add(legends, "span", {}, folded ? sign + pooled : sign);
    write(legend, [...tint.legend, ": −", { slot: tint.limit }], item);
    add(legend, "span", { class: "ramp" });
    write(legend, [{ slot: tint.limit }], item);
  }
}

readTheme();
