"""The signal-flow graph in full, with a symbol for every node and branch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from flowgraph.drawing import scene as marks
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.geometry import RADIUS, Geometry, solve
from flowgraph.drawing.notation import Panel
from flowgraph.drawing.placement import Positions
from flowgraph.drawing.scene import BLUE, GREEN, INK, PAPER, Key, Label, Line, Scene, Shape
from flowgraph.drawing.shading import ShadeScale
from flowgraph.drawing.text import extent

MAX_WRITTEN = 64
"""The most links that have their gains written beside them, unless the caller asks for more."""

_SIZES = {"branch": 10.0, "constant": 10.0}
_INCREMENTS = "extra", "inlet"


def _size(key: Key) -> float:
    return _SIZES.get(key[0], 11.0)


def writes_gains(diagram: Diagram, labels: bool | None) -> bool:
    """Whether the gains are written out, given what the caller asked for."""
    gains = (e for e in diagram.joins if e not in diagram.boxed and not diagram.is_wire(e))
    return sum(1 for _ in gains) <= MAX_WRITTEN if labels is None else labels


def lay_out(
    diagram: Diagram, panels: Sequence[Panel], pos: Positions | None, labels: bool
) -> Geometry:
    sizes: dict[Key, np.ndarray] = {}
    for panel in panels:
        for key, text in panel.texts.items():
            if labels or key[0] != "branch" or key[1] in diagram.boxed:
                sizes[key] = np.maximum(sizes.get(key, 0), extent(text, _size(key)))
    return solve(diagram, sizes, pos)


def scenes(
    diagram: Diagram,
    panels: Sequence[Panel],
    pos: Positions | None,
    labels: bool,
    highlight: int | None = None,
) -> list[Scene]:
    geometry = lay_out(diagram, panels, pos, labels)
    pictures = [_picture(geometry, panel) for panel in panels]
    if highlight is not None:
        for scene in pictures:
            scene.highlight({("branch", highlight)})
    notes = pictures[-1].notes
    if not labels:
        notes.append("The gains are not written out.")
    if geometry.dropped:
        notes.append(f"Left out for lack of room: {len(geometry.dropped)} of the labels.")
    if any(diagram.is_frozen(edge) for edge in diagram.edges):
        notes.append("A hollow arrowhead marks a frozen gain.")
    if diagram.ties:
        marked = "letter" if diagram.tie_letters else "name"
        notes.append("Green gains are tied" + f" to those with the same {marked}" * labels + ".")
    return pictures


def _picture(geometry: Geometry, panel: Panel) -> Scene:
    diagram, scene = geometry.diagram, Scene()
    backward = panel.transposed != diagram.transposed
    shading = panel.branches
    scale = ShadeScale(shading, diagram.joins, shading.values[diagram.biases]) if shading else None
    entering, leaving = Counter[int](), Counter[int]()
    for key in geometry.curves:
        kind, number = key
        if key in panel.hidden:
            continue
        if kind in ("input", "output", "feed"):
            _port(scene, geometry, key, backward)
            (entering if kind == "input" else leaving)[number] += 1
        else:
            _branch(scene, geometry, key, backward, scale)
            entering[diagram.targets[number]] += key not in panel.idle
            leaving[diagram.sources[number]] += kind != "inlet" and key not in panel.idle
    for node, centre in geometry.nodes.items():
        fan_in, fan_out = (entering[node], leaving[node])[:: -1 if backward else 1]
        product = node in diagram.wiring.products and not panel.linear
        _node(scene, ("node", node), centre, fan_in, fan_out, product)
    for key, text in panel.texts.items():
        if key in geometry.labels:
            color, size = marks.RED if backward else INK, _size(key)
            if key[0] in ("branch", *_INCREMENTS):
                color = _color(diagram, key)
            label = Label(text, geometry.centre(key, extent(text, size)), color, size, key)
            label.lean = geometry.lean(key)
            scene.labels.append(label)
            if key in geometry.crossed:
                scene.shapes.insert(0, Shape(marks.rectangle(label.box), marks.VEIL, PAPER, 0))
    scene.fade(panel.idle | {(kind, node) for node in diagram.unused for kind in ("input", "node")})
    if scale:
        _, _, right, top = scene.bounds
        scale.add_bar(scene, right + 18, top)
    return scene


def _color(diagram: Diagram, key: Key) -> str:
    kind, edge = key
    if kind in _INCREMENTS:
        return marks.PURPLE
    return BLUE if edge in diagram.functions else GREEN if edge in diagram.ties else INK


def _branch(
    scene: Scene, geometry: Geometry, key: Key, backward: bool, scale: ShadeScale | None
) -> None:
    diagram, edge, curve = geometry.diagram, key[1], geometry.curves[key]
    color, width, along = _color(diagram, key), 0.9, geometry.heads[key]
    if scale and edge not in diagram.boxed:
        color, width = scale.color(edge), 0.6 + 1.8 * scale.strength(edge)
    scene.lines.append(Line(curve.corners, color, width, key=key))
    if key in geometry.boxes:
        box = geometry.boxes[key]
        fill = marks.PALE_BLUE if edge in diagram.functions else marks.PALE_YELLOW
        scene.shapes.append(Shape(marks.rectangle(box), fill, color, key=key))
        # The arrowhead goes just downstream of the box.
        beyond = np.arange(along, 0 if backward else curve.length, -1 if backward else 1)
        points = curve.at(beyond)[0]
        outside = ((points < box[:2]) | (points > box[2:])).any(axis=1)
        along = beyond[min(int(outside.argmax()) + 8, len(beyond) - 1)]
    point, way = curve.at(along)
    head = marks.arrowhead(point, -way if backward else way, 6.6 + width)
    hollow = key[0] == "branch" and diagram.is_frozen(edge)
    scene.shapes.append(Shape(head, PAPER if hollow else color, color, 0.7, key))


def _port(scene: Scene, geometry: Geometry, key: Key, backward: bool) -> None:
    """An arrow that points out at its tip, or in at its middle."""
    curve, leaving = geometry.curves[key], (key[0] != "input") != backward
    inset = 4.0 if leaving else 12.0
    point, way = curve.at(inset if key[0] == "input" else curve.length - inset)
    scene.lines.append(Line(curve.corners, key=key))
    scene.shapes.append(
        Shape(marks.arrowhead(point, -way if backward else way), INK, INK, 0.7, key)
    )


def _node(
    scene: Scene, key: Key, centre: np.ndarray, fan_in: int, fan_out: int, product: bool
) -> None:
    """⊗ for a product, ⊕ for a sum, a dot for a divergence point, and a ring for any other."""
    if product or fan_in > 1:
        scene.shapes.append(Shape(marks.circle(centre, RADIUS), key=key))
        for arm in [(2.8, 2.8), (2.8, -2.8)] if product else [(3.8, 0), (0, 3.8)]:
            scene.shapes.append(Shape(np.array([centre - arm, centre + arm]), key=key))
    else:
        radius, fill = (2.9, INK) if fan_out > 1 else (2.3, PAPER)
        scene.shapes.append(Shape(marks.circle(centre, radius), fill, key=key))
