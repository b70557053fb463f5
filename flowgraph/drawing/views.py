"""The choice between the three views, and what they have in common."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from flowgraph.drawing import branch_view, columns, matrix_view, unit_view
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.links import Links
from flowgraph.drawing.notation import Panel
from flowgraph.drawing.overview import Fold, Overview
from flowgraph.drawing.placement import Positions
from flowgraph.drawing.scene import Scene

View = Literal["auto", "branches", "units", "matrix"]

# Units and links: the most for which a view is chosen, and the most that it will take.
_CHOSEN = {"branches": (32, 150), "units": (400, 6_000)}
LIMITS = {"branches": (200, 1_000), "units": (20_000, 100_000)}
_MAX_COLUMNS = 14  # of a signal-flow graph whose type can still be read on one page
_SPARSE = 400  # links that are few enough to follow, however few units they join


class Viewer:
    """How a network is to be shown. The arguments are those of `draw`.

    It resolves "auto", and refuses a view that would take minutes and show nothing.
    """

    def __init__(
        self,
        diagram: Diagram,
        view: View = "auto",
        pos: Positions | None = None,
        around: Any = None,
        reach: int = 1,
        fold: Fold = None,
    ) -> None:
        if view not in ("auto", "branches", "units", "matrix"):
            raise ValueError(f"view={view!r}: use 'auto', 'branches', 'units' or 'matrix'")
        if view == "matrix" and pos is not None:
            raise ValueError("a matrix has no use for pos: leave it out, or use view='units'")
        if around is None and reach != 1:
            raise ValueError(f"reach={reach!r} counts links from some units: give around too")
        self._partial = around is not None or not (fold is None or fold is False)
        if view == "branches" and self._partial:
            raise ValueError(
                "view='branches' shows a whole network: use 'units' to fold or crop it"
            )
        self.diagram, self.pos, self._choice = diagram, pos, (around, reach, fold)
        self.view = view = self._suitable() if view == "auto" else view
        if view in LIMITS and not self._fits(view, LIMITS):
            (units, links), most = self._size(view), LIMITS[view]
            raise ValueError(
                f"view={view!r} takes up to {most[0]:,} units and {most[1]:,} links, but the "
                f"network has {units:,} and {links:,}: use view='matrix', fold or around"
            )

    @cached_property
    def overview(self) -> Overview:
        return Overview(Links(self.diagram), *self._choice)

    def _size(self, view: str) -> tuple[int, int]:
        if view == "branches":
            return len(self.diagram.anchors), len(self.diagram.joins)
        return len(self.overview.units), len(self.overview.links)

    def _fits(self, view: str, most: dict[str, tuple[int, int]]) -> bool:
        return all(size <= limit for size, limit in zip(self._size(view), most[view]))

    def _suitable(self) -> View:
        small = not self._partial and self._fits("branches", _CHOSEN)
        if small and (self.pos is not None or _columns(self.diagram) <= _MAX_COLUMNS):
            return "branches"
        if self.pos is not None:
            return "units"
        units, links = self._size("units")
        dense = links > max(_SPARSE, units**2 / 3)
        return "units" if self._fits("units", _CHOSEN) and not dense else "matrix"

    def scenes(
        self, panels: Sequence[Panel], labels: bool | None = None, highlight: int | None = None
    ) -> list[Scene]:
        """A scene for each panel, all on one geometry."""
        if self.view == "matrix":
            return matrix_view.scenes(self.overview, panels, highlight)
        if self.view == "units":
            return unit_view.scenes(self.overview, panels, self.pos, highlight)
        written = branch_view.writes_gains(self.diagram, labels)
        return branch_view.scenes(self.diagram, panels, self.pos, written, highlight)


def _columns(diagram: Diagram) -> int:
    """About how many columns a signal-flow graph takes. Delay lines and steps run downwards."""
    ranks = columns.rank(diagram.anchors, diagram.instant_joins, [], [])
    count = 1 + max(ranks.values(), default=0)
    return count // len({step for _, step in diagram.steps.values()} or {0})
