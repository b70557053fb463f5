"""The choice between the three views, and what they have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from flowgraph.drawing import branch_view, columns, matrix_view, unit_view
from flowgraph.drawing import scene as marks
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.notation import Panel
from flowgraph.drawing.overview import Overview
from flowgraph.drawing.placement import Positions
from flowgraph.drawing.scene import Line, Scene

View = Literal["auto", "branches", "units", "matrix"]

# Units and links: the most for which a view is chosen, and the most that it will take.
_CHOSEN = {"branches": (32, 150), "units": (250, 3_000)}
LIMITS = {"branches": (200, 1_000), "units": (20_000, 100_000)}
_MAX_COLUMNS = 14  # of a signal-flow graph whose type can still be read on one page


def choose(diagram: Diagram, view: View, pos: Positions | None = None) -> View:
    """Resolve "auto", and refuse a view that would take minutes and show nothing."""
    if view not in ("auto", "branches", "units", "matrix"):
        raise ValueError(f"view={view!r}: use 'auto', 'branches', 'units' or 'matrix'")
    units, links = len(diagram.units), len(diagram.links)

    def fits(most: tuple[int, int]) -> bool:
        return units <= most[0] and links <= most[1]

    if view in LIMITS and not fits(most := LIMITS[view]):
        raise ValueError(
            f"view={view!r} takes up to {most[0]:,} units and {most[1]:,} links, but the network "
            f"has {units:,} and {links:,}: use view='matrix', or draw a subgraph"
        )
    if view == "matrix" and pos is not None:
        raise ValueError("a matrix has no use for pos: leave it out, or use view='units'")
    if view != "auto":
        return view
    if fits(_CHOSEN["branches"]) and (pos is not None or _columns(diagram) <= _MAX_COLUMNS):
        return "branches"
    if pos is not None:
        return choose(diagram, "units")
    if fits(LIMITS["units"]):
        overview = Overview(diagram)
        units, links = len(overview.units), len(overview.edges)
    dense = links > max(unit_view.MAX_ARROWS, units**2 / 3)
    return "units" if fits(_CHOSEN["units"]) and not dense else "matrix"


def _columns(diagram: Diagram) -> int:
    """About how many columns a signal-flow graph takes. Delay lines and steps run downwards."""
    count = 1 + max(columns.rank(diagram.units, diagram.instant_links, [], []).values(), default=0)
    return count // len({step for _, step in diagram.steps.values()} or {0})


def labelled(diagram: Diagram, labels: bool | None) -> bool:
    """Whether the gains are written out."""
    if labels is not None:
        return labels
    written = [e for e in diagram.links if e not in diagram.boxed and not diagram.is_wire(e)]
    return len(written) <= branch_view.MAX_LABELLED


def scenes(
    diagram: Diagram,
    panels: Sequence[Panel],
    view: View,
    pos: Positions | None,
    labels: bool | None = None,
    highlight: int | None = None,
) -> list[Scene]:
    """A scene for each panel, all on one geometry."""
    if view == "matrix":
        return matrix_view.scenes(diagram, panels, highlight)
    if view == "units":
        pictures = unit_view.scenes(diagram, panels, pos)
    else:
        pictures = branch_view.scenes(diagram, panels, pos, labelled(diagram, labels))
    if highlight is not None:
        for scene in pictures:
            _highlight(scene, diagram, highlight)
    return pictures


def _highlight(scene: Scene, diagram: Diagram, edge: int) -> None:
    """Put a glow under a branch. In a view that has no line for it, mark the unit that it feeds."""
    lines = [line for line in scene.lines if line.key == ("branch", edge)]
    for line in lines:
        scene.lines.remove(line)
        glow = Line(line.points, marks.HIGHLIGHT, 6.0)
        # Among thousands of links it would be buried; among few it should hide none.
        scene.lines.insert(0 if len(scene.lines) < 300 else len(scene.lines), glow)
        scene.lines.append(line)
    target = diagram.targets[edge]
    for shape in [] if lines else scene.shapes:
        if shape.key in (("node", target), ("node", diagram.unit_of[target])):
            scene.lines.append(Line(shape.points, marks.HIGHLIGHT, 7.0))
