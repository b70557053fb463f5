"""Where the circles of the view of units go: in columns, on a ring, or on a honeycomb."""

from __future__ import annotations

import math

import networkx as nx
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import lsqr

from flowgraph.drawing import columns, placement
from flowgraph.drawing.overview import Overview
from flowgraph.drawing.placement import Positions

PAGE = np.array([700.0, 480.0])
PITCH = 33.0  # between circles that hold a name of five letters

MAX_ON_RING = 40
MAX_HUBS = 6
SPOKES = range(12, 200)
"""How many neighbours of a few units are set around them in a star."""


def centres(overview: Overview, pos: Positions | None) -> np.ndarray:
    """A row for each circle, in points."""
    count = len(overview.units)
    if not count:
        return np.empty((0, 2))
    if pos is not None:
        keys = [overview.key(circle) for circle in range(count)]
        points = np.array([*placement.given(pos, dict(enumerate(keys)), range(count)).values()])
        page = np.minimum(PAGE, 100 * np.sqrt(count))
        return points / max((np.ptp(points, axis=0) / page).max(), 1e-300 if count > 1 else 1)
    hubs, ends = overview.hubs, overview.ends
    spokes = 0 < len(hubs) <= MAX_HUBS and np.isin(ends, hubs).any(axis=1).all()
    if spokes and count - len(hubs) in SPOKES:
        return _star(overview)
    links = sorted(ends.tolist())
    graph = nx.DiGraph(links)
    loop = graph.subgraph(max(nx.strongly_connected_components(graph), key=len, default=()))
    tangled = len(loop) > columns.LONGEST_LOOP or loop.size() >= 2 * len(loop) > 6
    inner = count - len({*overview.inputs, *overview.outputs})
    if tangled and len(loop) > inner / 2:  # there is little order of flow to show
        return _ring(overview) if inner <= MAX_ON_RING > count - inner else _honeycomb(overview)
    column = columns.rank(range(count), links, overview.inputs, overview.outputs)
    points = _in_columns(overview, column)
    pitch = (170, 110) if overview.groups else (130, 72)
    return points * np.minimum(pitch, PAGE / np.maximum(np.ptp(points, axis=0), 1))


def _in_columns(overview: Overview, column: dict[int, int]) -> np.ndarray:
    orders = [overview.inputs, [k for k in overview.outputs if k not in overview.inputs]]
    links = [(u, v, 0.0) for u, v in sorted(overview.ends.tolist())]
    level = columns.heights(column, links, orders, {}, spread=True)
    return np.array([(column[k], -level[k]) for k in range(len(column))])


def _clockwise(turns: np.ndarray) -> np.ndarray:
    """Unit vectors, clockwise from the left."""
    return np.column_stack([-np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])


def _ring(overview: Overview) -> np.ndarray:
    at = np.zeros((len(overview.units), 2))
    inner = sorted(set(range(len(at))).difference(overview.inputs, overview.outputs))
    radius = np.clip((14 if overview.groups else 7) * len(inner), 110, PAGE[1] / 2)
    at[inner] = radius * _clockwise((np.arange(len(inner)) + 0.5) / max(1, len(inner)))
    for side, ports in (1, overview.outputs), (-1, overview.inputs):
        pitch = min(80 if overview.groups else 46, 2 * radius / max(1, len(ports)))
        for place, k in enumerate(ports):
            at[k] = (
                side * (radius + (140 if overview.groups else 90)),
                pitch * ((len(ports) - 1) / 2 - place),
            )
    return at


def _star(overview: Overview) -> np.ndarray:
    """Senders go to the left of the hubs, receivers to the right, and the mutual ones between."""
    hubs, (sources, targets) = overview.hubs, overview.ends.T
    sending, receiving = set(sources.tolist()) - set(hubs), set(targets.tolist()) - set(hubs)
    senders, mutual, receivers = (
        sorted(some, key=overview.full_name)
        for some in (sending - receiving, sending & receiving, receiving - sending)
    )
    half = len(mutual) // 2
    rim = senders[::-1] + mutual[:half] + receivers + mutual[half:]
    places = np.arange(len(rim))
    rows = 1 if len(rim) <= MAX_ON_RING else 2  # the lines to a second row pass between the first
    radii = max(130, PITCH * (len(rim) + 2) / (2 * np.pi * rows**0.8)) + PITCH * (places % rows)
    turns = (places - (len(senders) - 1) / 2) / (len(rim) + len(rim) % rows)
    at = np.zeros((len(overview.units), 2))
    at[rim] = radii[:, None] * _clockwise(turns)
    at[hubs, 1] = 2.2 * PITCH * ((len(hubs) - 1) / 2 - np.arange(len(hubs)))
    return at


def _honeycomb(overview: Overview) -> np.ndarray:
    """Columns of equal length, filled from the left by depth, so that most links lead right."""
    count, depth = len(overview.units), _depths(overview)
    rows = math.ceil(math.sqrt(count * 0.87 * PAGE[1] / PAGE[0]))
    outputs = [k for k in overview.outputs if k not in overview.inputs]
    ports = {*overview.inputs, *outputs}
    inner = [k for k in np.argsort(depth, kind="stable").tolist() if k not in ports]
    filled = [
        part.tolist()
        for some in (overview.inputs, inner, outputs)
        if some
        for part in np.array_split(some, math.ceil(len(some) / rows))
    ]
    at = _in_columns(overview, {k: place for place, some in enumerate(filled) for k in some})
    for place, some in enumerate(filled):
        down = np.argsort(np.argsort(-at[some, 1])) - len(some) // 2 + place % 2 / 2
        at[some] = np.column_stack([np.full(len(some), 0.87 * place), -down])
    return at * min(2.2 * PITCH, 1.35 * PAGE[1] / rows)


def _depths(overview: Overview) -> np.ndarray:
    """Numbers that grow by as near to 1 along every line as least squares can make it."""
    lines = np.arange(len(overview.ends))
    signs, places = np.tile([-1.0, 1.0], len(lines)), (lines.repeat(2), overview.ends.ravel())
    rises = coo_array((signs, places), (len(lines), len(overview.units)))
    return lsqr(rises.tocsr(), np.ones(len(lines)), iter_lim=200)[0].round(4)
