"""Figures of networks, an explorer for the browser, and DOT export.

A `Diagram` reads a network's structure, and `Links` reduces that to units. `notation` and `chapter`
say what to write, from the `Readings` of a run. One of three views turns it all into a `Scene` of
plain marks, which matplotlib or the explorer's page paints.
"""

from flowgraph.drawing.dot import to_dot
from flowgraph.drawing.explorer import Explorer, explore
from flowgraph.drawing.explorer.recording import Recording
from flowgraph.drawing.figures import draw, draw_backprop, layout
from flowgraph.drawing.proof_figure import draw_proof

__all__ = [
    "Explorer",
    "Recording",
    "draw",
    "draw_backprop",
    "draw_proof",
    "explore",
    "layout",
    "to_dot",
]
