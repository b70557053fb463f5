"""Figure C1.2.13, for a given network and branch."""

import re

import numpy as np
from matplotlib.figure import Figure

from flowgraph.analysis.proof import Proof
from flowgraph.drawing import branch_view, notation, views
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.notation import Panel
from flowgraph.drawing.paint import MARGIN, blank, paint_in
from flowgraph.drawing.scene import FAINT, Key, Line, Scene, union
from flowgraph.drawing.text import Run, Text, extent, number, plain, symbol, wrap

SLIDE = np.array([960.0, 540.0])
"""16:9, in points."""

_GAP = 8.0  # around each panel
_HEADING = 12.0


def draw_proof(proof: Proof) -> Figure:
    """The six networks of an `analysis.proof` on one geometry, as a 16:9 figure.

    They carry the chapter's symbols: the highlighted gain w leads from j to i, and the output is
    o. Above each is the derivative that it gives, and a key at the foot has the network's own
    names.

    Examples
    --------
    >>> import flowgraph as fg
    >>> figure = draw_proof(fg.analysis.proof(fg.layered([1, 1, 1]), [0.5], ("x1", "h1")))
    >>> figure.get_size_inches().round(2).tolist()
    [13.33, 7.5]
    """
    if not isinstance(proof, Proof):
        raise ValueError(f"draw_proof got a {type(proof).__name__}: give it analysis.proof(...)")
    net = proof.steps[0].network.copy()
    net.graph.pop("transposed", None)  # whatever it came from, here it is the original
    diagram, (units, links) = Diagram(net), views.LIMITS["branches"]
    if len(diagram.anchors) > units or len(diagram.joins) > links:
        raise ValueError(
            f"the proof is drawn for up to {units:,} units and {links:,} links, but the network "
            f"has {len(diagram.anchors):,} and {len(diagram.joins):,}: print the proof instead"
        )
    edge = diagram.wiring.edge_numbers[proof.branch]
    panels = [_panel(proof, diagram, edge, letter) for letter in "abcdef"]
    scenes = branch_view.scenes(diagram, panels, None, True, edge)
    notes = ["The gains are not written out."] * (not branch_view.writes_gains(diagram, None))
    key = (*_key(proof, diagram, edge), Run(" ".join(["", *notes, *scenes[-1].notes])))
    scenes[-1].notes.clear()
    _head(scenes, [(_set(s.title), *panel.formulas) for s, panel in zip(proof.steps, panels)])
    return _slide(scenes, key)


def _set(words: str) -> Text:
    """This module's own words, with the chapter's symbols among them. Never a user's."""
    runs: list[Run] = []
    for k, part in enumerate(re.split(r"(\by_j|\bs_i|\bd?[wo]\b|\b[ij]\b)", words)):
        letters, _, index = part.partition("_")
        if k % 2:
            runs += symbol(letters, index, bar=letters == "s")
        elif part:
            runs.append(Run(part))
    return tuple(runs)


def _panel(proof: Proof, diagram: Diagram, edge: int, letter: str) -> Panel:
    step, wiring = proof.steps["abcdef".index(letter)], diagram.wiring
    panel = Panel(transposed=letter == "f", linear=letter in "def")
    panel.texts = texts = _gains(proof, diagram, panel.linear)
    j, i, y = wiring.sources[edge], wiring.targets[edge], f"y_j = {number(proof.y, 5)}"
    texts["branch", edge] = _set("w + dw" if letter == "a" else "w")
    texts |= {("node", k): plain("0" if panel.linear else "1") for k in wiring.biases}
    texts["node", j], texts["node", i] = _set(" j "), _set(" j = i " if i == j else " i ")
    out = {"d": "do", "e": "∂o/∂w", "f": y}.get(letter, "o + do")
    texts["output", wiring.outputs[0]] = _set(out)
    if letter == "b" and j not in diagram.stubs:
        texts["extra", edge] = _set("dw")
    elif letter != "a":
        texts["inlet", edge] = _set("1" if letter in "ef" else "dw")
        texts["tip", edge] = _set({"b": "1", "f": "y_j · s_i"}.get(letter, y))
    panel.hidden = {("extra", edge), ("inlet", edge)} - texts.keys()

    # Inputs and biases have no increment, so they are gone from the linear networks.
    biases = diagram.biases.tolist()
    if panel.linear:
        panel.hidden |= {("input", node) for node in wiring.inputs}
        panel.hidden |= {("branch", bias) for bias in biases if bias != edge}
        for key in panel.hidden:
            texts.pop(key, None)
        if edge in biases and not panel.transposed:
            texts["constant", edge] = plain("0")
    else:
        for k, (node, value) in enumerate(zip(wiring.inputs, step.x[0]), 1):
            index = str(k) * (len(wiring.inputs) > 1)
            texts["input", node] = (*symbol("x", index), Run(f" = {number(value)}"))
        for bias in biases:
            texts["constant", bias] = plain("1" if diagram.sources[bias] in wiring.biases else "0")

    product = f"∂o/∂w = y_j · s_i = {number(proof.y, 5)} × {number(proof.s_bar, 5)}"
    reading = {"e": "∂o/∂w", "f": product}.get(letter, "do/dw")
    panel.formulas = [_set(f"{reading} = {number(step.derivative, 5)}")]
    return panel


def _gains(proof: Proof, diagram: Diagram, linear: bool) -> dict[Key, Text]:
    """The labels of the branches, read from one of the networks that ran."""
    ran = Diagram(proof.steps[3].network) if linear else diagram
    texts: dict[Key, Text] = {}
    for edge in diagram.edges if branch_view.writes_gains(diagram, None) else sorted(diagram.boxed):
        if text := notation.own_gain(ran, ran.wiring.edge_numbers[diagram.wiring.edge(edge)]):
            texts["branch", edge] = text
    return texts


def _key(proof: Proof, diagram: Diagram, edge: int) -> Text:
    wiring = diagram.wiring
    w = proof.steps[1].network.edges[proof.branch]["weight"]
    ends = [wiring.sources[edge], wiring.targets[edge], wiring.outputs[0]]
    j, i, o = (diagram.names.short(node) for node in diagram.anchor_of[ends])
    return (
        *_set(f"w = {number(float(w), 5)} leads from j (node "),
        *j,
        *_set(") to i (the sum of " if ends[1] in diagram.sums else ") to i (node "),
        *i,
        *_set(f"), and dw = {number(proof.dw)}. The signal at j is y_j, and s_i is that at i "),
        *_set(f"in (f) for an input of 1. The output o = {number(proof.o, 5)} is "),
        *plain("the sum of " if ends[2] in diagram.sums else "node "),
        *o,
        Run("."),
    )


def _head(scenes: list[Scene], headings: list[tuple[Text, ...]]) -> None:
    """Put a rule above each scene, with its title at the left and its result at the right."""
    left, _, right, top = union([scene.bounds for scene in scenes])
    needed = max(sum(extent(text, _HEADING)[0] for text in texts) for texts in headings) + 16
    spare = max(0, needed - (right - left)) / 2
    left, right = left - spare, right + spare
    for scene, (title, result) in zip(scenes, headings):
        scene.lines.append(Line(np.array([(left, top + 6), (right, top + 6)]), FAINT, 0.5))
        scene.write(title, left, top + 16, 1, size=_HEADING)
        scene.write(result, right, top + 16, -1, size=_HEADING)


def _slide(scenes: list[Scene], key: Text) -> Figure:
    """Six scenes in the rows and columns that make them largest, above a key."""
    box = np.add(union([scene.bounds for scene in scenes]), [-_GAP, -_GAP, _GAP, _GAP])
    cell = box[2:] - box[:2]

    def plan(columns: int) -> tuple[float, np.ndarray, list[Text]]:
        """Scene points for each of the slide's, the grid, and the lines of the key."""
        grid = np.array([columns, 6 // columns])
        lines = wrap(key, columns * cell[0] - 2 * _GAP, 10.5)
        needed = grid * cell + (0, 15 * len(lines)) + 2 * MARGIN
        return (needed / SLIDE).max(), grid, lines

    scale, grid, lines = min(map(plan, (3, 2)), key=lambda option: option[0])
    page, foot = scale * SLIDE, 15 * len(lines) + MARGIN
    figure = blank(SLIDE * max(1, scale / 1.5))  # type of less than 7 pt cannot be read
    space = (page - (0, foot) - grid * cell) / (grid + 1)
    for k, scene in enumerate(scenes):
        row, column = divmod(k, grid[0])
        corner = space + (cell + space) * (column, grid[1] - 1 - row) + (0, foot)
        paint_in(figure.add_axes((*corner / page, *cell / page)), scene, tuple(box))
    footer = Scene()
    for k, line in enumerate(lines):
        footer.write(line, space[0] + _GAP, foot - 6 - 15 * k, 1, size=10.5)
    paint_in(figure.add_axes((0, 0, 1, foot / page[1])), footer, (0, 0, page[0], foot))
    return figure
