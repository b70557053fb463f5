"""A picture as plain marks, measured in points with y upwards.

Every view makes a scene. matplotlib paints it for a figure, and the browser for the explorer.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.drawing.text import SIZE, Text, extent, plain, wrap

# Okabe and Ito's colours, darkened for text. None is the only sign of what it marks.
INK, GREY, FAINT, PAPER = "#1a1a1a", "#6e6e6e", "#a3a3a3", "#ffffff"
BLUE, PALE_BLUE = "#00609c", "#e3f0f9"
RED, GREEN, PALE_YELLOW, HIGHLIGHT = "#b84a00", "#007a59", "#fdf3d0", "#ffd966"
PURPLE = "#a02c78"
VEIL = "#ffffffd9"  # behind a label that a line runs through

Key = tuple[str, int]
"""What a mark belongs to: a "branch" by its number, or a "node", "input" or "output" by node.

The error of a cross-entropy has a "feed" of its own into a node. The view of units has a "circle"
or a "line". The proof adds to a branch an "extra" one beside it, or an "inlet" into its target.
"""

Box = tuple[float, float, float, float]
"""Left, bottom, right and top."""

_TURN = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])


@dataclass(eq=False)
class Line:
    points: np.ndarray
    color: str = INK
    width: float = 0.9
    dashed: bool = False
    key: Key | None = None


@dataclass(eq=False)
class Shape:
    points: np.ndarray
    fill: str = PAPER
    outline: str = INK
    width: float = 0.9
    key: Key | None = None


@dataclass(eq=False)
class Label:
    text: Text
    centre: np.ndarray
    color: str = INK
    size: float = SIZE
    key: Key | None = None
    lean: int = 0  # -1 or 1 if what it names lies to its left or right

    @property
    def box(self) -> Box:
        return box_at(self.centre, extent(self.text, self.size))


@dataclass(eq=False)
class Scene:
    """Images lie under lines, lines under shapes, and shapes under labels."""

    images: list[tuple[np.ndarray, Box]] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was left out, and how to read the rest

    @property
    def bounds(self) -> Box:
        boxes = [label.box for label in self.labels] + [box for _, box in self.images]
        marks = [line.points for line in self.lines] + [shape.points for shape in self.shapes]
        points = np.concatenate([np.reshape(boxes, (-1, 2)), *marks])
        if not len(points):
            return 0, 0, 0, 0
        return (*points.min(axis=0), *points.max(axis=0))

    def write(
        self, text: Text, x: float, y: float, side: int, color: str = INK, size: float = SIZE
    ) -> None:
        """Add a label that lies to the right of a point (side 1), on it (0) or to its left (-1)."""
        centre = np.array([x + side * extent(text, size)[0] / 2, y])
        self.labels.append(Label(text, centre, color, size))

    def fade(self, keys: set[Key]) -> None:
        """Make the marks of some things recede."""
        inked: list[Line | Label] = [*self.lines, *self.labels]
        for mark in inked:
            if mark.key in keys:
                mark.color = FAINT
        for shape in self.shapes:
            if shape.key in keys:
                solid = shape.fill == shape.outline
                shape.fill, shape.outline = FAINT if solid else PAPER, FAINT

    def highlight(self, lines: set[Key], instead: Key | None = None) -> None:
        """Put a glow under some lines, or if there are none, around a shape."""
        chosen = [line for line in self.lines if line.key in lines]
        glows = [Line(line.points, HIGHLIGHT, 6.0) for line in chosen]
        others = [line for line in self.lines if line.key not in lines]
        # Among thousands of links a glow would be buried. Among few it should hide none.
        self.lines = (glows + others if len(others) < 300 else others + glows) + chosen
        for shape in [] if chosen else self.shapes:
            if shape.key == instead:
                self.lines.append(Line(shape.points, HIGHLIGHT, 7.0))

    def caption(self, bounds: Box, title: Text, formulas: Sequence[Text] = ()) -> None:
        """Put a title above `bounds`, and formulas and the notes below it."""
        left, bottom, right, top = bounds
        width = max(right - left, 260)
        for k, line in enumerate(reversed(wrap(title, width, 12.5))):
            self.write(line, left, top + 16 + 15 * k, 1, size=12.5)
        bottom -= 8
        below = [(formula, INK, 12.0) for formula in formulas or [()]]
        for text, color, size in [*below, (plain(" ".join(self.notes)), GREY, 9.5)]:
            for line in wrap(text, width, size):
                spare = max(0, extent(line, size)[1] - 1.2 * size) / 2  # for a fraction
                self.write(line, left, bottom - 1.3 * size - spare, 1, color, size)
                bottom -= 1.3 * size + 2 * spare
            bottom -= 4


def union(boxes: list[Box]) -> Box:
    left, bottom, right, top = zip(*boxes)
    return min(left), min(bottom), max(right), max(top)


def box_at(centre: np.ndarray, size: ArrayLike) -> Box:
    half = np.asarray(size) / 2
    return (*(centre - half), *(centre + half))


def rectangle(box: Box) -> np.ndarray:
    left, bottom, right, top = box
    return np.array([(left, bottom), (right, bottom), (right, top), (left, top)])


def circle(centre: np.ndarray, radius: float) -> np.ndarray:
    return centre + radius * _CIRCLE


def arrowhead(centre: np.ndarray, direction: np.ndarray, length: float = 7.5) -> np.ndarray:
    """A head along a unit vector."""
    across = np.array([-direction[1], direction[0]])
    outline = np.array([(0.55, 0), (-0.45, 0.3), (-0.45, -0.3)])
    return centre + length * outline @ np.array([direction, across])
