"""A circle for each unit and a line for each link, whose colour and width show a number."""

from __future__ import annotations

from collections.abc import Sequence

import networkx as nx
import numpy as np
from scipy.spatial import KDTree

from flowgraph.drawing import columns, placement
from flowgraph.drawing import scene as marks
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.notation import Panel, name
from flowgraph.drawing.overview import Overview
from flowgraph.drawing.placement import Positions
from flowgraph.drawing.scene import INK, PAPER, Label, Line, Scene, Shape
from flowgraph.drawing.shading import BAR, Scale
from flowgraph.drawing.text import extent

MAX_ARROWS = 400
_PAGE = np.array([700.0, 480.0])
_T = np.linspace(0, 1, 17)[:, None]


def centres(overview: Overview, pos: Positions | None) -> np.ndarray:
    """A row for each unit, in points."""
    count = len(overview.units)
    if not count:
        return np.empty((0, 2))
    if pos is not None:
        at = placement.given(overview.diagram, pos, overview.units)
        points = np.array([at[node] for node in overview.units])
        page = np.minimum(_PAGE, 100 * np.sqrt(count))
        return points / max((np.ptp(points, axis=0) / page).max(), 1e-300 if count > 1 else 1)
    links = sorted(overview.ends.tolist())
    loop = max(map(len, nx.strongly_connected_components(nx.DiGraph(links))), default=0)
    if loop > max(columns.LONGEST_LOOP, (count - len({*overview.inputs, *overview.outputs})) / 2):
        return _ring(overview)
    column = columns.rank(range(count), links, overview.inputs, overview.outputs)
    orders = [overview.inputs, [k for k in overview.outputs if k not in overview.inputs]]
    level = columns.heights(column, [(u, v, 0.0) for u, v in links], orders, {}, spread=True)
    points = np.array([(column[k], -level[k]) for k in range(count)])
    return points * np.minimum((130, 72), _PAGE / np.maximum(np.ptp(points, axis=0), 1))


def _ring(overview: Overview) -> np.ndarray:
    """For a network that is mostly one loop, and so has no order of flow to show."""
    at = np.zeros((len(overview.units), 2))
    inner = sorted(set(range(len(at))).difference(overview.inputs, overview.outputs))
    turn = np.linspace(0, 2 * np.pi, len(inner), endpoint=False)
    radius = np.clip(7.0 * len(inner), 110, _PAGE[1] / 2)
    at[inner] = radius * np.column_stack([-np.cos(turn), np.sin(turn)])
    for side, ports in (1, overview.outputs), (-1, overview.inputs):
        for place, k in enumerate(ports):
            down = place - (len(ports) - 1) / 2
            at[k] = side * (radius + 90), -down * min(46, 2 * radius / len(ports))
    return at


def scenes(diagram: Diagram, panels: Sequence[Panel], pos: Positions | None) -> list[Scene]:
    overview = Overview(diagram)
    at = centres(overview, pos)
    nearest = KDTree(at).query(at, [2])[0].min() if len(at) > 1 else np.inf
    radius = float(np.clip(0.42 * nearest, 1.2, 10.5))
    paths = _paths(at, overview, radius)
    pictures = []
    for panel in panels:
        scene = Scene()
        backward = panel.transposed != diagram.transposed
        scales = [Scale(overview.shading(panel), overview.edges)]
        _add_links(scene, overview, paths[:, :: -1 if backward else 1], scales[0], radius)
        shown = np.array(overview.units, int)
        if panel.nodes:
            if panel.transposed:  # s̄ is found at a unit's sum
                total = {unit: k for k, unit in diagram.sums.items()}
                shown = np.array([total.get(unit, unit) for unit in overview.units], int)
            scales.append(Scale(panel.nodes, shown))
        unnamed = _add_units(scene, overview, at, radius, shown, scales[1:], backward)
        scene.fade({("node", node) for node in diagram.unused})
        _, _, right, top = scene.bounds
        for k, scale in enumerate(scales):
            scale.add_bar(scene, right + 18, top - k * (BAR + 40))
        pictures.append(scene)
    bare = len(paths) > MAX_ARROWS
    pictures[-1].notes.append(
        overview.omissions(names=unnamed, biases=diagram.stubs, arrowheads=bare)
    )
    if overview.delayed.any():
        pictures[-1].notes.append("Dashed links have a delay.")
    return pictures


def _paths(at: np.ndarray, overview: Overview, radius: float) -> np.ndarray:
    """A link is straight, unless it must bow to pass other units or to part from another."""
    start, end = at[overview.ends[:, 0], None], at[overview.ends[:, 1], None]
    chord = end - start
    length = np.linalg.norm(chord, axis=-1, keepdims=True)
    left = chord[..., ::-1] * (-1, 1) / np.maximum(length, 1e-9)
    # Links between the same two units differ in direction or in delay, and so in their bows.
    least = 0.07 * length * ((chord[..., :1] < 1e-6) + 1.6 * overview.delayed[:, None, None])

    def bowed(bow: np.ndarray, t: np.ndarray) -> np.ndarray:
        return start + t * chord + 4 * t * (1 - t) * bow * left

    bow = least
    if 0 < len(chord) <= MAX_ARROWS:
        steps = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6])[:, None, None, None]
        bows = least + radius * np.where(least > 0, np.abs(steps), steps)
        distance, unit = KDTree(at).query(bowed(bows, np.linspace(0, 1, 120)[:, None]))
        foreign = (unit != overview.ends[:, :1]) & (unit != overview.ends[:, 1:])
        harm = (foreign * np.maximum(0, 1.45 - distance / radius)).sum(axis=-1)
        bow = bows[(harm + 0.03 * np.abs(steps[..., 0, 0])).argmin(axis=0), np.arange(len(chord))]
    ring = np.hstack([np.sin(2 * np.pi * _T), 1 - np.cos(2 * np.pi * _T)])
    return np.where(length == 0, start + max(0.85 * radius, 2.5) * ring, bowed(bow, _T))


def _add_links(
    scene: Scene, overview: Overview, paths: np.ndarray, scale: Scale, radius: float
) -> None:
    """The strongest go last, so that they lie on top."""
    thickest = float(np.clip(36 / np.sqrt(len(paths) + 1), 0.7, 2.1))
    for k in np.argsort(np.nan_to_num(np.abs(scale.values[overview.edges])), kind="stable"):
        edge, path = int(overview.edges[k]), paths[k]
        color, width = scale.color(edge), thickest * (0.2 + 0.8 * scale.strength(edge))
        scene.lines.append(Line(path, color, width, bool(overview.delayed[k]), ("branch", edge)))
        if len(paths) <= MAX_ARROWS:
            place = 8 if (path[0] == path[-1]).all() else 11
            way = path[place + 1] - path[place - 1]
            size = min(5 + 1.8 * width, 2 + radius)
            head = marks.arrowhead(path[place], way / np.hypot(*way), size)
            scene.shapes.append(Shape(head, color, color, 0.3, ("branch", edge)))


def _add_units(
    scene: Scene,
    overview: Overview,
    at: np.ndarray,
    radius: float,
    shown: np.ndarray,
    scales: list[Scale],
    backward: bool,
) -> bool:
    """Add the circles, the ports and the names that fit. Say whether any name was left out."""
    names = [name(overview.diagram, node) for node in overview.units]
    size = min(
        9.5, 1.7 * radius / max([0.1, *(extent(text, 1)[0] for text in names)]), 1.5 * radius
    )
    inside = size >= 6.5
    for centre, node, text in zip(at, shown.tolist(), names):
        fill = scales[0].color(node) if scales else PAPER
        outline = min(0.9, radius / 5)
        scene.shapes.append(Shape(marks.circle(centre, radius), fill, INK, outline, ("node", node)))
        if inside:
            dark = scales and scales[0].strength(node) > 0.68
            scene.labels.append(Label(text, centre, PAPER if dark else INK, size, ("node", node)))
    named: set[int] = set()
    for side, ports in (-1, overview.inputs), (1, overview.outputs):
        # Only a unit at the edge of the picture has room beside it for its name.
        edge = [k for k in ports if side * at[k, 0] >= (side * at[:, 0]).max() - 1]
        roomy = np.diff(np.sort(at[edge, 1])).min(initial=10) >= 9.5
        for k in ports:
            reach = min(20.0, 6 * radius)
            lead = at[k] + np.outer([0, radius + reach], (side, 0))
            way = np.array([-1.0 if backward else 1.0, 0])
            color = marks.FAINT if overview.units[k] in overview.diagram.unused else INK
            scene.lines.append(Line(lead, color, min(0.9, radius / 4)))
            head = marks.arrowhead(lead[1] - (side * reach / 6, 0), way, reach / 3)
            scene.shapes.append(Shape(head, color, color, 0.3))
            if not inside and roomy and k in edge:
                scene.write(names[k], lead[1, 0] + 4 * side, lead[1, 1], side, color, 7.8)
                named.add(k)
    return not inside and len(named) < len(names)
