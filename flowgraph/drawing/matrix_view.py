"""The links as a matrix, with a row for each source unit and a column for each target."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from flowgraph.drawing import scene as marks
from flowgraph.drawing.notation import Panel, Shading
from flowgraph.drawing.overview import Overview
from flowgraph.drawing.scene import GREY, Line, Scene, Shape
from flowgraph.drawing.shading import ShadeScale
from flowgraph.drawing.text import Run, extent, plain, symbol

SIDE = 400.0
MAX_CELLS = 320  # along one side, so that each gets a pixel
MAX_NAMES = 70


def scenes(overview: Overview, panels: Sequence[Panel], highlight: int | None) -> list[Scene]:
    diagram, whole = overview.diagram, overview.whole
    count = max(1, len(overview.units))
    block = math.ceil(count / MAX_CELLS)
    cells = math.ceil(count / block)
    pitch = min(22.0, max(SIDE / cells, 10.0 * (count <= MAX_NAMES)))
    side = cells * pitch
    fed = overview.circle_of[whole.unit_of[np.array(diagram.targets, int)[diagram.biases]]]
    biases, fed = diagram.biases[fed >= 0], fed[fed >= 0] // block
    strip = (0.0, 6.0, side, 6 + max(pitch, 8))
    pictures = []
    for panel in panels:
        scene = Scene()
        shading = overview.shading(panel)
        offsets = np.nan_to_num(shading.values[biases])
        scale = ShadeScale(Shading(np.asarray(shading.links), shading.legend), biases=offsets)
        # A link without a number, such as a delay, takes the colour of 0.
        values = np.nan_to_num(scale.values)
        backward = panel.transposed != diagram.transposed
        rows, cols = (overview.ends // block).T[:: -1 if backward else 1]
        grid = _largest(values, rows * cells + cols, cells**2)
        _add_image(scene, scale.pixels(grid.reshape(cells, cells)), (0, -side, side, 0))
        if len(biases):
            _add_image(scene, scale.pixels(_largest(offsets, fed, cells)[None]), strip)
            scene.write(plain("bias"), -6, (strip[1] + strip[3]) / 2, -1, size=9.5)
        for k in set(overview.line_of[whole.through(highlight)].tolist()) - {-1}:
            _ring(scene, pitch * np.array([cols[k] + 0.5, -rows[k] - 0.5]), pitch)
        for cell in fed[biases == highlight]:
            _ring(scene, np.array([pitch * (cell + 0.5), (strip[1] + strip[3]) / 2]), pitch)
        _add_axes(scene, overview, pitch / block, side, backward)
        scale.add_bar(scene, side + 18, 0)
        pictures.append(scene)
    notes = pictures[-1].notes
    notes.append(overview.omissions(names=count > MAX_NAMES, delays=overview.delayed.any()))
    notes.append("Rows and columns follow the network's order, inputs first and outputs last.")
    if block > 1:
        notes.append(f"A cell covers {block} × {block} units, and shows its link of largest size.")
    elif len(np.unique(overview.ends, axis=0)) < len(overview.ends):
        notes.append("Of two links between the same units, the larger is shown.")
    return pictures


def _largest(values: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
    """For each cell, the value of largest size that falls in it, or NaN."""
    high, low = np.full(count, np.nan), np.full(count, np.nan)
    np.fmax.at(high, cells, values)
    np.fmin.at(low, cells, values)
    return np.where(high >= -low, high, low)


def _add_image(scene: Scene, pixels: np.ndarray, box: marks.Box) -> None:
    scene.images.append((pixels, box))
    scene.shapes.append(Shape(marks.rectangle(box), "none", GREY, 0.6))


def _ring(scene: Scene, centre: np.ndarray, pitch: float) -> None:
    scene.shapes.append(Shape(marks.circle(centre, max(5, 0.4 * pitch)), "none", width=1.5))


def _add_axes(scene: Scene, overview: Overview, pitch: float, side: float, backward: bool) -> None:
    count = len(overview.units)
    ticks, names = list(range(1, count + 1)), []
    if count <= MAX_NAMES:
        names = [overview.short_name(circle) for circle in range(count)]
    else:
        steps = MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]).tick_values(1, count)
        ticks = [1, *(int(tick) for tick in steps if 1 < tick <= count)]
    for tick in ticks:
        along, text = (tick - 0.5) * pitch, plain(f"{tick:,}")
        size = 9.5 if count > MAX_NAMES else min(9.5, 0.78 * pitch)
        row = text
        if names and all(extent(own, size)[0] < pitch - 1 for own in names):
            row = text = names[tick - 1]
        elif names:
            row = (*names[tick - 1], Run(f"  ({tick})"))
        scene.write(text, along, -side - 10, 0, size=size)
        scene.write(row, -6, -along, -1, size=size)
        for ends in [(along, -side), (along, -side - 3)], [(0, -along), (-3, -along)]:
            scene.lines.append(Line(np.array(ends), GREY, 0.6))
    source, target = "ij" if backward else "ji"
    scene.write((Run("to unit "), *symbol(target)), side / 2, -side - 25, 0)
    left = scene.bounds[0] - 6
    scene.write(plain("from"), left, 7 - side / 2, -1)
    scene.write((Run("unit "), *symbol(source)), left, -7 - side / 2, -1)
