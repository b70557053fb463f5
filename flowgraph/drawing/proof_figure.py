"""Figure C1.2.13, for a given network and branch."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from flowgraph.analysis.proof import Proof
from flowgraph.branches import Node
from flowgraph.canvas import NotebookFigure
from flowgraph.drawing.figures import draw, layout
from flowgraph.drawing.paint import LARGEST
from flowgraph.drawing.placement import ROW
from flowgraph.drawing.scene import RED
from flowgraph.drawing.text import FONT

_CAPTION = 44.0  # points below each network


def draw_proof(proof: Proof) -> Figure:
    """The six networks of an `analysis.proof`, each above the derivative that it gives."""
    pos, figure = _positions(proof), NotebookFigure(facecolor="white")
    FigureCanvasAgg(figure)
    whole = {"left": 0, "bottom": 0, "right": 1, "top": 1, "wspace": 0.04, "hspace": 0}
    axes = list(figure.subplots(3, 2, gridspec_kw=whole).flat)
    for ax, step in zip(axes, proof.steps):
        own = {node: place for node, place in pos.items() if node in step.network}
        draw(step.network, ax=ax, pos=own, title=step.title)
    size = np.max(
        [[np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim()) + _CAPTION] for ax in axes], axis=0
    )
    inches = size * [2.04, 3] / 72
    zoom = min(1, LARGEST / inches.max())
    figure.set_size_inches(*(inches * zoom))
    readings = [*["(out − o) / dw"] * 3, "out / dw", *["out"] * 2]
    for k, (ax, step, reading) in enumerate(zip(axes, proof.steps, readings)):
        left, top = ax.get_xlim()[0], ax.get_ylim()[1]
        ax.set(xlim=(left, left + size[0]), ylim=(top - size[1], top))
        given = f"With y = {proof.y:.5g} put in,  " * (k >= 2)
        caption = f"{given}∂o/∂w = {reading} = {step.derivative:.5g}"
        ax.text(left + 8, top - size[1] + 26, caption, color=RED, size=12 * zoom, family=FONT)
    return figure


def _positions(proof: Proof) -> dict[Node, tuple[float, float]]:
    """The network's own layout, with the extra node on a row of its own below the branch."""
    first, extra = proof.steps[0].network, proof.steps[-1].network.outputs[0]
    pos = layout(first)
    leftmost, lowest = np.min(list(pos.values()), axis=0)
    ends = [pos[node][0] for node in proof.branch if node in pos] or [leftmost]
    return pos | {extra: (float(np.mean(ends)), lowest - ROW)}
