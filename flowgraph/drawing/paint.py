"""Scenes painted with matplotlib.

Type and strokes are sized in the scene's points, not the page's. A picture therefore keeps its
proportions in axes of any size, and labels that were placed apart stay apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox

from flowgraph.drawing.scene import Box, Label, Scene, union
from flowgraph.drawing.text import FONT, face, outline, overbar, string, typeset
from flowgraph.support.canvas import NotebookFigure, shown_once

MARGIN = 8.0
LARGEST = 30.0  # inches; a larger picture is scaled down


def _zoom(artist: Any) -> float:
    """Points on the page for each point of the scene."""
    (left, _), (right, _) = artist.axes.transData.transform([(0, 0), (1, 0)])
    return abs(right - left) * 72 / artist.axes.figure.dpi


class _Strokes:
    """Makes a collection's line widths follow the zoom."""

    widths: np.ndarray

    def draw(self: Any, renderer: Any) -> None:
        self.set_linewidth(self.widths * _zoom(self))
        super().draw(renderer)  # type: ignore[misc]


class _Lines(_Strokes, LineCollection):
    pass


class _Shapes(_Strokes, PolyCollection):
    pass


class _Label(Text):
    """A label as one artist, which draws its runs as plain text."""

    def __init__(self, label: Label) -> None:
        x, y = label.centre
        super().__init__(x, y, string(label.text), color=label.color, usetex=False, zorder=4)
        self.set(parse_math=False, clip_on=False, gid=label.key and "{}-{}".format(*label.key))
        self._label_mark = label
        # The user's own fonts supply the characters that ours lacks.
        self._families = [FONT, *matplotlib.rcParams["font.family"]]

    def get_window_extent(self, renderer: Any = None, dpi: Any = None) -> Bbox:
        return Bbox.from_extents(*self._label_mark.box).transformed(self.get_transform())

    def draw(self, renderer: Any) -> None:
        if not self.get_visible():
            return
        label, zoom, transform = self._label_mark, _zoom(self), self.get_transform()
        pen = renderer.new_gc()
        pen.set_foreground(self.get_color())
        pen.set_snap(False)
        # Agg's hinting would change the widths. The base class draws the glyphs as they are.
        raster = isinstance(renderer, RendererAgg)
        write = partial(RendererBase.draw_text, renderer) if raster else renderer.draw_text
        renderer.open_group("text", self.get_gid())
        for run, x, y, size, width in typeset(label.text, label.size):
            left, base = transform.transform(label.centre + np.array([x, y]))
            if renderer.flipy():
                base = renderer.get_canvas_width_height()[1] - base
            font = face(self._families, run.italic, size * zoom)
            if run.tex:
                place = Affine2D().scale(size).translate(*(label.centre + np.array([x, y])))
                pen.set_linewidth(0)
                renderer.draw_path(pen, outline(run.tex), place + transform, pen.get_rgb())
            elif run.text.strip():
                write(pen, left, base, run.text, font, 0)
            if run.bar:
                bar = Path(label.centre + overbar(run, x, y, size, width))
                pen.set_linewidth(0.05 * label.size * zoom)
                renderer.draw_path(pen, bar, transform)
        renderer.close_group("text")
        pen.restore()


def paint(scenes: Sequence[Scene], bounds: Box, axes: Sequence[Axes] | None) -> Figure:
    """Paint each scene in its axes, or one above the other in a new figure. All show `bounds`."""
    margins = [-MARGIN, -MARGIN, MARGIN, MARGIN]
    boxes = [np.add(union([bounds, scene.bounds]), margins) for scene in scenes]
    left, bottom, right, top = union([tuple(box) for box in boxes])
    if axes is None:
        heights = [box[3] - box[1] for box in boxes]
        figure = blank(np.array([right - left, sum(heights)]))
        grid = figure.add_gridspec(
            len(scenes), left=0, bottom=0, right=1, top=1, hspace=0, height_ratios=heights
        )
        axes = [figure.add_subplot(grid[k]) for k in range(len(scenes))]
        spans = [(box[1], box[3]) for box in boxes]
    else:
        spans = [(bottom, top)] * len(scenes)
    for scene, ax, (low, high) in zip(scenes, axes, spans):
        paint_in(ax, scene, (left, low, right, high))
    return shown_once(axes[0].figure.figure)  # the second step leads out of a subfigure


def blank(points: np.ndarray) -> Figure:
    """A new figure of some width and height."""
    inches = points / 72
    inches = np.maximum(inches * min(1, LARGEST / inches.max()), 0.2)
    figure = NotebookFigure(tuple(inches), facecolor="white")
    figure.set_layout_engine("none")
    FigureCanvasAgg(figure)
    return figure


def paint_in(ax: Axes, scene: Scene, box: Box) -> None:
    """Paint a scene, and make the axes show the part of it in `box`."""
    for pixels, (left, bottom, right, top) in scene.images:
        ax.imshow(pixels, extent=(left, right, bottom, top), origin="upper", interpolation="none")
    lines = _Lines(
        [line.points for line in scene.lines],
        colors=[line.color for line in scene.lines],
        zorder=2,
        snap=False,
    )
    if any(line.dashed for line in scene.lines):
        lines.set_linestyle([(0, (3, 1.6)) if line.dashed else "solid" for line in scene.lines])
    shapes = _Shapes(
        [shape.points for shape in scene.shapes],
        facecolors=[shape.fill for shape in scene.shapes],
        edgecolors=[shape.outline for shape in scene.shapes],
        zorder=3,
        snap=False,
    )
    lines.widths = np.array([line.width for line in scene.lines])
    shapes.widths = np.array([shape.width for shape in scene.shapes])
    for collection in lines, shapes:
        if len(collection.widths):
            ax.add_collection(collection, autolim=False)
    for label in scene.labels:
        ax.add_artist(_Label(label))
    ax.set(xlim=box[::2], ylim=box[1::2], aspect="equal")
    ax.set_axis_off()
