"""The explorer's view of branches: a scene for each stage, with slots for its numerals."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.drawing import branch_view, notation
from flowgraph.drawing import scene as marks
from flowgraph.drawing.chapter import Chapter
from flowgraph.drawing.explorer import descent, stages
from flowgraph.drawing.explorer.table import NumeralTable, encoded
from flowgraph.drawing.notation import DERIVATIVE
from flowgraph.drawing.scene import Key, Label, Line, Scene, Shape, union
from flowgraph.drawing.text import Run, Text, overbar, plain, symbol, typeset
from flowgraph.drawing.views import Viewer

# The style sheet has a light and a dark version of each.
_COLORS = {
    marks.INK: "ink",
    marks.FAINT: "faint",
    marks.PAPER: "paper",
    marks.VEIL: "veil",
    marks.BLUE: "blue",
    marks.RED: "red",
    marks.GREEN: "green",
    marks.PALE_BLUE: "pale-blue",
    marks.PALE_YELLOW: "pale-yellow",
}


class Picture:
    def __init__(self, viewer: Viewer) -> None:
        self.viewer, self.diagram = viewer, viewer.diagram
        self._written = branch_view.writes_gains(self.diagram, None)
        nodes, edges = len(self.diagram.nodes), len(self.diagram.edges)
        self.numbers = 6 * edges, 2 * nodes + 2 * edges + 4 * len(self.diagram.outputs) + 1
        """About how many numerals an epoch takes, and how many more each of its frames."""

    def units(self) -> dict[int, int]:
        """For the output of each unit, its place among the page's nodes."""
        return {node: node for node in self.viewer.overview.whole.units}

    def data(self, chapter: Chapter, table: NumeralTable) -> dict[str, Any]:
        diagram, panels = self.diagram, stages.panels(table)
        for panel, run in zip(panels, [True, False, False, False, True, True, False]):
            chapter.label(panel, signals=run)
        for edge in np.flatnonzero(diagram.weighted).tolist():
            if not diagram.is_wire(edge):
                panels[-2].texts["branch", edge] = (table("derivative", edge),)
                after = table("updated", edge)
                panels[-1].texts["branch", edge] = notation.weight(diagram, edge, after)
        scenes, encoder = self.viewer.scenes(panels), _Encoder()
        pictures = [{"scene": encoder.scene(scene)} for scene in scenes]
        for picture, tint in zip(pictures, [] if self._written else self._tints(table)):
            picture["links"] = tint
        left, bottom, right, top = union([scene.bounds for scene in scenes])
        items = [self._item(chapter, node) for node in range(len(diagram.nodes))]
        items += [self._branch(chapter, table, edge) for edge in range(len(diagram.edges))]
        return stages.data(table, pictures) | {
            "view": "branches",
            "bounds": np.round([left, -top, right, -bottom], 1).tolist(),
            "paths": list(encoder.paths),
            "nodes": items[: len(diagram.nodes)],
            "links": items[len(diagram.nodes) :],
            "notes": [*table.readings.notes(), *scenes[-1].notes],
        }

    def _tints(self, table: NumeralTable) -> list[dict[str, Any]]:
        """Colours in place of the gains that are not written out."""
        shown = np.where(self.diagram.weighted, 1, np.nan)
        edges = range(len(shown))
        w = table.tint(lambda epoch: shown * epoch.weights, symbol("w"), steady=True)
        derivative = table.tint(
            lambda epoch: shown * epoch.stacked("derivative", edges, table.held), DERIVATIVE, False
        )
        change = table.tint(lambda e: shown * (e.updated - e.weights), descent.CHANGE, False)
        return [w, w, w, w, w, derivative, change]

    def _item(self, chapter: Chapter, node: int) -> dict[str, Any] | None:
        if node in self.diagram.stubs:
            return None
        lines = [encoded(chapter.balance(node, transposed)) for transposed in (False, True)]
        return {"name": self.diagram.names.full(node), "lines": lines}

    def _branch(self, chapter: Chapter, table: NumeralTable, edge: int) -> dict[str, Any]:
        diagram, wiring = self.diagram, self.diagram.wiring
        gain = diagram.weighted[edge] and not diagram.is_wire(edge)
        lines: list[Text] = []
        if edge in wiring.delays:
            ways = chapter.delivery(edge, False), chapter.delivery(edge, True)
            lines.append((Run("Forward, "), *ways[0], Run(".   Backward, "), *ways[1], Run(".")))
        if gain or wiring.free[edge] >= 0:
            before, after = (table(q, edge, digits=descent.DIGITS) for q in ("weight", "updated"))
            total = table("total", edge, digits=4)
            lines += [chapter.rule(edge), *descent.update(table, edge, before, total, after)]
        elif edge not in wiring.delays:
            linear = chapter.gain(edge, notation.Panel(linear=True)) or plain("1")
            lines.append((Run("Its gain in the linearized network is "), *linear))
            lines.append(plain("This branch has no weight to learn."))
        name = notation.link_name(diagram, edge)
        return {"name": name, "lines": [*map(encoded, lines)], "k": edge, "weight": bool(gain)}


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
            "lines": [self._mark(line, line.color, "") for line in scene.lines + bars],
            "shapes": [self._mark(shape, shape.outline, shape.fill) for shape in scene.shapes],
            "labels": [self._label(label) for label in scene.labels],
        }

    def _mark(self, mark: Line | Shape, stroke: str, fill: str) -> list[Any]:
        path = "M" + " ".join(f"{x:.1f},{-y:.1f}" for x, y in mark.points.tolist())
        path_number = self.paths.setdefault(path, len(self.paths))
        return [_item(mark.key), path_number, _COLORS[stroke], mark.width, _COLORS.get(fill)]

    def _label(self, label: Label) -> list[Any]:
        """A numeral's width varies, so the runs after one have no x of their own.

        A numeral by itself keeps to the side of what it names.
        """
        runs, align, follows = [], label.lean + 1 if _is_numeral(label) else 0, False
        for run, x, y, size, width in typeset(label.text, label.size):
            x, y = (label.centre + np.array([x + align * width / 2, y])).round(1)
            runs.append(
                [run.text, None if follows else x, -y, round(size, 1), run.italic, run.slot]
            )
            follows |= bool(run.slot)
        return [_item(label.key), _COLORS[label.color], ("start", "middle", "end")[align], runs]


def _is_numeral(label: Label) -> bool:
    return len(label.text) == 1 and bool(label.text[0].slot)


def _item(key: Key | None) -> str | None:
    """What the page picks when it is pointed at a mark."""
    return key and f"{'link' if key[0] in ('branch', 'constant') else 'node'}-{key[1]}"
