"""One HTML page that shows both networks, and every number of one backpropagation.

The page gets finished scenes and finished numerals. Its script only displays them.
"""

from __future__ import annotations

import base64
import html
import io
import json
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from matplotlib.image import imsave
from numpy.typing import ArrayLike

from flowgraph.drawing import views
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.notation import (
    DERIVATIVE,
    EQUALS,
    Chapter,
    Panel,
    Shading,
    link_name,
    spelled,
)
from flowgraph.drawing.placement import Positions
from flowgraph.drawing.readings import Readings, Slot
from flowgraph.drawing.scene import Key, Label, Line, Scene, Shape, union
from flowgraph.drawing.text import Run, Text, number, overbar, symbol, typeset
from flowgraph.drawing.views import View
from flowgraph.files.disk import FilePath, replacing
from flowgraph.network import Network
from flowgraph.running.costs import Cost

MAX_NUMBERS = 300_000
"""A page holds as many patterns and steps as fit in this."""

MAX_BRANCHES = 12_000

_STAGES = {
    "Forward": "The network runs on the input, and each node gets its signal.",
    "Linearize": "Each nonlinearity becomes a gain: its slope S′(s) at the signal that it has now.",
    "Transpose": "Every branch is reversed. Sums and divergence points trade places.",
    "Backward": "∂E/∂o goes in where the outputs were, and each node gets its propagated error.",
    "Gradient": "Each weight's derivative is the product of its branch's inputs in both networks.",
}


class Explorer:
    """A self-contained web page. A notebook shows it inline.

    Attributes
    ----------
    html : str
        The whole page.
    """

    def __init__(self, page: str) -> None:
        self.html = page

    def save(self, path: FilePath) -> Path:
        """Write the page, and return its path. A failure leaves an existing file as it was."""
        with replacing(path) as draft:
            draft.write_bytes(self.html.encode())
        return Path(path)

    def _repr_html_(self) -> str:
        return (
            '<iframe title="flowgraph explorer" sandbox="allow-scripts" '
            f'style="width: 100%; height: 820px; border: 0" srcdoc="{html.escape(self.html)}">'
            "</iframe>"
        )

    def __repr__(self) -> str:
        return f"<Explorer of {len(self.html) / 1000:,.0f} kB: save it, or show it in a notebook>"


def explore(
    net: Network,
    x: ArrayLike,
    d: ArrayLike,
    *,
    cost: str | Cost = "quadratic",
    mask: ArrayLike | None = None,
    pos: Positions | None = None,
    view: View = "auto",
) -> Explorer:
    """Make a web page for stepping through backpropagation, which works offline.

    Parameters
    ----------
    x, d, cost, mask
        As for `gradient`. The page holds as many patterns as fit in a few megabytes.
    pos, view : optional
        As for `draw`, but there is no matrix view.

    Examples
    --------
    >>> import flowgraph as fg
    >>> page = fg.explore(fg.layered([2, 2, 1]), [[0, 1], [1, 1]], [[1], [0]])
    >>> page.html.startswith("<!DOCTYPE html>")
    True
    """
    diagram = Diagram(net)
    if view == "matrix":
        raise ValueError("the explorer has no matrix view: use view='units', or draw_backprop")
    if len(net) + net.size() > MAX_BRANCHES:
        raise ValueError(
            f"the explorer takes up to {MAX_BRANCHES:,} nodes and branches, but the network has "
            f"{len(net) + net.size():,}: use draw_backprop, which has a matrix view"
        )
    view = "branches" if views.choose(diagram, view, pos) == "branches" else "units"
    readings = Readings(net, diagram, x, d, cost, mask)
    numerals = _Numerals(readings, max(1, MAX_NUMBERS // (2 * len(net) + net.size() + 1)))
    chapter = Chapter(diagram, numerals.run)
    panels = _panels(chapter, numerals, view)
    scenes = views.scenes(diagram, panels, view, pos)
    notes = [*readings.notes(), *scenes[-1].notes, *(chapter.key() if view == "branches" else [])]
    if numerals.frames < readings.frames:
        notes.insert(
            0, f"The page holds the first {numerals.frames:,} of {readings.frames:,} rows."
        )
    encoder = _Encoder()
    top, *lower = ({"title": p.title, **encoder.scene(s)} for p, s in zip(panels, scenes))
    data = {
        "bounds": np.round(union([scene.bounds for scene in scenes]), 1).tolist(),
        "top": top,
        "stages": [{"name": n, "story": s, **p} for (n, s), p in zip(_STAGES.items(), lower)],
        "paths": list(encoder.paths),
        "items": _items(chapter, numerals, view == "branches"),
        "control": "Time step" if readings.sequential else "Pattern",
        "frames": [readings.describe(frame) for frame in range(numerals.frames)],
        "numerals": numerals.table,
        "notes": " ".join([f"Total cost E = {number(readings.run.cost, 4)}.", *notes]),
    }
    files = resources.files(__package__)
    page, style, script = (
        files.joinpath(f"explorer.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    # With no "<" in it, no name can end the script element or open a comment.
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
    return Explorer(Template(page).substitute(style=style, script=script, data=text))


class _Numerals:
    """Every reading that the page shows, written out for each frame."""

    def __init__(self, readings: Readings, most: int) -> None:
        self.readings, self.frames = readings, min(readings.frames, most)
        self.table: dict[str, list[str]] = {}

    def run(self, slot: Slot) -> Run:
        """A run with the longest of the numerals, so that the layout has room for all."""
        if (name := _id(slot)) not in self.table:
            self.table[name] = list(map(number, self.readings.series(slot)[: self.frames].tolist()))
        return Run(max(self.table[name], key=len), slot=name)


def _id(key: Key | Slot) -> str:
    return "{}-{}".format(*key)


def _panels(chapter: Chapter, numerals: _Numerals, view: View) -> list[Panel]:
    """The network, and then the lower picture of each stage."""
    diagram, readings = chapter.diagram, numerals.readings
    panels = [
        Panel("Network"),
        Panel("A copy, to be transformed"),
        Panel("Linearized network", linear=True),
        Panel("Backpropagation network", transposed=True, linear=True),
        Panel("Backpropagation network", transposed=True, linear=True),
        Panel("Backpropagation network, with ∂E/∂w in place of w", transposed=True, linear=True),
    ]
    gains = np.flatnonzero(diagram.weighted).tolist()
    if view == "units":
        totals = np.full(len(diagram.weighted), np.nan)
        totals[gains] = [readings.total(edge) for edge in gains]
        panels[-1].branches = Shading(totals, (Run("total "), *DERIVATIVE))
        return panels
    for panel, run in zip(panels, [True, False, False, False, True, True]):
        panel.texts = chapter.texts(linear=panel.linear, transposed=panel.transposed, run=run)
    for edge in gains:
        if not diagram.is_wire(edge):
            panels[-1].texts["branch", edge] = (numerals.run(("derivative", edge)),)
    return panels


def _items(chapter: Chapter, numerals: _Numerals, numbered: bool) -> dict[str, Any]:
    """What the page says about each branch and node when it is picked."""
    diagram, readings, items = chapter.diagram, numerals.readings, {}

    def add(key: Key, name: str, text: Text, note: str = "") -> None:
        runs = [[run.text, run.italic, run.level, run.bar, run.slot] for run in text]
        items[_id(key)] = {"name": name, "runs": runs, "note": note}

    for edge in sorted(diagram.edges, key=lambda edge: not diagram.weighted[edge]):
        key, name = ("branch", edge), link_name(diagram, edge)
        if diagram.weighted[edge]:
            weight = f"w = {number(diagram.gains.constant[edge], 4)}."
            total = f"{readings.summed(edge)} {number(readings.total(edge), 4)}."
            add(key, name, chapter.rule(edge, numbered), f"{weight} {total}")
        else:
            add(key, name, chapter.gain(edge, linear=True), "This branch has no gain to learn.")
    for node in range(len(diagram.nodes)):
        if node not in diagram.stubs:
            text: Text = ()
            for quantity, back in ("signal", False), ("error", True):
                letter = chapter.signal(node, back) if numbered else symbol("y", bar=back)
                text += (Run(",   " * back), *letter, EQUALS, numerals.run((quantity, node)))
            add(("node", node), spelled(diagram, node), text)
    return items


class _Encoder:
    """Scenes as JSON, with y downwards. A path that several scenes share is stored once."""

    def __init__(self) -> None:
        self.paths: dict[str, int] = {}

    def scene(self, scene: Scene) -> dict[str, Any]:
        bars = [
            Line(label.centre + overbar(*placed), label.color, 0.55)
            for label in scene.labels
            for placed in typeset(label.text, label.size)
            if placed[0].bar
        ]
        return {
            "images": [[_data_url(pixels), *map(float, box)] for pixels, box in scene.images],
            "lines": [self._mark(line, line.color, line.dashed) for line in scene.lines + bars],
            "shapes": [self._mark(shape, shape.outline, shape.fill) for shape in scene.shapes],
            "labels": [self._label(label) for label in scene.labels],
        }

    def _mark(self, mark: Line | Shape, stroke: str, style: object) -> list[Any]:
        path = "M" + " ".join(f"{x:.1f},{-y:.1f}" for x, y in mark.points.tolist())
        path_number = self.paths.setdefault(path, len(self.paths))
        return [mark.key and _id(mark.key), path_number, stroke, round(mark.width, 2), style]

    def _label(self, label: Label) -> list[Any]:
        runs = []
        for run, x, y, size, width in typeset(label.text, label.size):
            centred = len(label.text) == 1
            x, y = label.centre + np.array([x + centred * width / 2, y])
            runs.append([run.text, round(x, 1), round(-y, 1), round(size, 1), run.italic, run.slot])
        return [label.key and _id(label.key), label.color, runs]


def _data_url(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    imsave(buffer, pixels, format="png", origin="upper")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
