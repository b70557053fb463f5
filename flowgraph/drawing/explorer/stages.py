"""The six stages of the lower picture, which both views go through."""

from __future__ import annotations

from typing import Any

from flowgraph.drawing.explorer import descent
from flowgraph.drawing.explorer.table import NumeralTable, encoded
from flowgraph.drawing.notation import Panel
from flowgraph.drawing.text import plain

_STORIES = {
    "Forward": "The network runs on the input, and each node gets its signal.",
    "Linearize": "Each nonlinearity becomes a gain: its slope S′(s) at the signal that it has now.",
    "Transpose": "Every branch is reversed. Where signals diverged, errors will be summed.",
    "Backward": "∂E/∂o goes in where the outputs were, and each node gets its propagated error.",
    "Gradient": "Each weight's derivative is the product of its branch's inputs in both networks.",
}


def panels(table: NumeralTable) -> list[Panel]:
    """The network, and then the lower picture of each stage."""
    back = "Backpropagation network"
    return [
        Panel(table.readings.title),
        Panel("A copy, to be transformed"),
        Panel("Linearized network", linear=True),
        Panel(back, transposed=True, linear=True),
        Panel(back, transposed=True, linear=True),
        Panel(f"{back}, with ∂E/∂w for w", transposed=True, linear=True),
        Panel("Network after one step"),
    ]


def data(table: NumeralTable, pictures: list[dict[str, Any]]) -> dict[str, Any]:
    """`pictures` has what a view shows of each panel."""
    transposed = table.readings.diagram.transposed
    top, *lower = (
        {"title": panel.title, "backward": panel.transposed != transposed, **picture}
        for panel, picture in zip(panels(table), pictures, strict=True)
    )
    stories = {name: plain(story) for name, story in _STORIES.items()}
    stories["Update"] = descent.story(table)
    stages = zip(stories.items(), lower)
    return {"top": top, "stages": [{"name": n, "story": encoded(s), **p} for (n, s), p in stages]}
