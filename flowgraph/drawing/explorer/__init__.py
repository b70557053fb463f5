"""One HTML page that shows both networks, and every number of backpropagation and learning.

The page gets finished geometry and finished numerals. Its scripts, in page/, only display them.
"""

from __future__ import annotations

import html
import json
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.drawing import objective
from flowgraph.drawing.chapter import Chapter
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.explorer import branches, charts, units
from flowgraph.drawing.explorer.descent import Descent
from flowgraph.drawing.explorer.recording import Recording
from flowgraph.drawing.explorer.table import NumeralTable, encoded
from flowgraph.drawing.overview import Fold
from flowgraph.drawing.placement import Positions
from flowgraph.drawing.views import View, Viewer
from flowgraph.files.disk import FilePath, replacing
from flowgraph.network import Network
from flowgraph.running.costs import Cost
from flowgraph.support.ranges import check

MAX_NUMBERS = 600_000
"""A page holds as many epochs, patterns and steps as fit in this."""

MAX_EPOCHS = 60
MAX_SIGNALS = 20_000_000
"""Of all the data in all the epochs of a replay, which are in memory at once."""

FEW_FRAMES = 8
"""A replay gives up epochs to hold this many patterns or steps."""

_SCRIPTS = "state", "colours", "camera", "branches", "units", "readout", "charts", "controls"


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
    replay: Recording | None = None,
    step_size: float | None = None,
    pos: Positions | None = None,
    view: View = "auto",
    around: Any = None,
    reach: int = 1,
    fold: Fold = None,
) -> Explorer:
    """Make a web page for stepping through backpropagation, which works offline.

    Parameters
    ----------
    x, d, cost, mask
        As for `gradient`. The page holds as many patterns as fit in a few megabytes.
    replay : Recording, optional
        A run of `train` on this network, to play back.
    step_size : float, optional
        The η of the last stage, w ← w − η·∂E/∂w. By default it is the largest power of ten, up to
        1, that lowers the cost by a fair part of what the gradient promises.
    pos, view, around, reach, fold : optional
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
    if step_size is not None:
        check("step_size", step_size, "0 < x")
    if not (replay is None or isinstance(replay, Recording)):
        raise ValueError(
            f"replay is a {type(replay).__name__}: make a drawing.Recording(net), pass it to train "
            "as its callback, and then here"
        )
    viewer = Viewer(diagram, view, pos, around, reach, fold)
    picture = branches.Picture(viewer) if viewer.view == "branches" else units.Picture(viewer)

    def run(weights: np.ndarray | None = None) -> Descent:
        if weights is None:
            return Descent(net, diagram, x, d, cost, mask, step_size)
        (copy := net.copy()).weights = weights
        return Descent(copy, diagram, x, d, cost, mask, step_size)

    now = run()
    fixed, each = picture.numbers
    room = MAX_NUMBERS // (fixed + each * min(now.frames, FEW_FRAMES))
    room = min(room, MAX_SIGNALS // (now.frames * len(net)))
    moments = replay.moments(net, min(MAX_EPOCHS, max(room, 3))) if replay else []
    epochs = [run(moment.weights) for moment in moments] or [now]
    frames = min(now.frames, max(1, (MAX_NUMBERS // len(epochs) - fixed) // each))
    table = NumeralTable(epochs, frames - frames % now.steps or frames)
    chapter = Chapter(diagram, table)
    data = picture.data(chapter, table)
    if table.frames < now.frames:
        what = "steps" if now.sequential else "patterns"
        data["notes"].insert(
            0, f"The page holds the first {table.frames:,} of {now.frames:,} {what}."
        )
    *errors, total = objective.worked_out(chapter)
    data |= {
        "cost": [encoded(line) for line in (total, *errors)],
        "sequential": now.sequential,
        "steps": min(now.steps, table.frames),
        "frames": table.frames,
        "epochs": [moment.name for moment in moments],
        **(charts.of_run(moments, table, picture.units()) if replay else {"charts": []}),
    }
    return Explorer(_page(data | table.data()))


def _page(data: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return resources.files(__package__).joinpath("page", name).read_text("utf-8")

    # With no "<" in it, no name can end the script element or open a comment.
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
    script = "\n".join(read(f"{name}.js") for name in _SCRIPTS)
    return Template(read("page.html")).substitute(style=read("page.css"), script=script, data=text)
