"""Where the nodes of a signal-flow graph go."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np
from scipy.spatial import KDTree

from flowgraph.branches import Node
from flowgraph.drawing import columns
from flowgraph.drawing.diagram import Diagram
from flowgraph.errors import listing

ROW = 72.0
LEAD = 44.0  # the length of a boxed branch, less its box
_WIDE = 55.0  # a label wider than any number, which needs room of its own
_UNUSED = 0.25  # the rows that an unused input takes

Positions = Mapping[Node, Any]


@dataclass
class Placement:
    nodes: dict[int, np.ndarray]
    exits: dict[int, np.ndarray] = field(default_factory=dict)  # for outputs in inner columns
    returning: set[int] = field(default_factory=set)  # the nodes where signals flow to the left


class Clusters:
    """Nodes that move together: a unit's sum and output, and the delay line that hangs below."""

    def __init__(self, diagram: Diagram, widths: Mapping[int, float], hang_all: bool) -> None:
        self.diagram, self.widths = diagram, widths
        self.head = {unit: unit for unit in diagram.anchors} | diagram.sums
        self.depth = dict.fromkeys(self.head, 0)
        self.shift = dict.fromkeys(self.head, 0.0)
        for edge in diagram.functions:
            if diagram.sources[edge] in diagram.sums:
                self.shift[diagram.sources[edge]] = -LEAD - widths.get(edge, 0)
        graph = nx.DiGraph(diagram.ends(edge) for edge in diagram.edges)
        self.loop = {n: k for k, c in enumerate(nx.strongly_connected_components(graph)) for n in c}
        self.states = {
            edge
            for edge in diagram.wiring.delays
            if edge in diagram.integrators
            or diagram.owners[diagram.sources[edge]] == diagram.targets[edge]
        }
        """The delays that lead to a named state from its next value. They do not hang."""
        below = self._hanging(graph, hang_all)
        for top in sorted(below.keys() - below.values()):
            node = top
            while node in below:
                node, above = below[node], node
                self.head[node], self.shift[node] = self.head[top], self.shift[top]
                self.depth[node] = self.depth[above] + 1

    def _hanging(self, graph: nx.DiGraph, hang_all: bool) -> dict[int, int]:
        """For each node, the one that a delay joins to it from below.

        A delayed signal that feeds back into several units is left out. It reads better as an
        extra input of their column, with its delay as the only branch that runs backwards.
        """
        diagram = self.diagram
        fixed = {*diagram.inputs, *diagram.outputs, *diagram.sums, *diagram.sums.values()}
        below: dict[int, int] = {}
        for u, v in sorted(map(diagram.ends, diagram.wiring.delays.keys() - self.states)):
            top, end = (u, v) if diagram.fan_in[v] == 1 else (v, u)
            fed = [n for n in graph.succ[end] if n in diagram.sums and self.loop[n] == self.loop[u]]
            simple = end == v or diagram.fan_out[u] == 1
            free = top != end and top not in below and end not in fixed and below.get(end) != top
            if simple and free and (hang_all or len(fed) < 2):
                below[top] = end
                fixed.add(end)
        return below

    def align(self, column: Mapping[int, int]) -> None:
        """Make the units of each column equally long, so that their sums line up too."""
        shifts = {
            node: column[self.head[node]]
            for node, shift in self.shift.items()
            if shift and self.head[node] in column
        }
        longest = {
            shifts[node]: self.shift[node] for node in sorted(shifts, key=lambda n: -self.shift[n])
        }
        self.shift |= {node: longest[place] for node, place in shifts.items()}

    def offset(self, node: int) -> np.ndarray:
        return np.array([self.shift[node], -ROW * self.depth[node]])


def arrange(blocks: Clusters, label_widths: Mapping[int, float], stretch: float) -> Placement:
    """Lay a network out in columns. An unrolled one repeats its first step down the page.

    `label_widths` has the width of each gain's label.
    """
    diagram, head, steps = blocks.diagram, blocks.head, blocks.diagram.steps
    shown = {node for node in head if not steps or steps[node][1] == 0}
    edges = [e for e in diagram.edges if set(diagram.ends(e)) <= shown]
    inputs = [head[node] for node in diagram.inputs if node in shown]
    outputs = [head[node] for node in diagram.outputs if node in shown]
    heads = sorted({head[node] for node in shown})
    links, returning = _flow(blocks, edges, inputs)
    column = columns.rank(heads, [link[:2] for link in links], inputs, outputs)
    last = max(column.values(), default=0)
    # An output in an inner column is led to the edge, where a stand-in keeps a row for it.
    exits = {node: -1 - node for node in outputs if column[node] < last}
    column |= dict.fromkeys(exits.values(), last)
    links += [(node, stand_in, 0.0) for node, stand_in in exits.items()]
    rows = {
        head[node]: 1.0 + blocks.depth[node]
        for node in sorted(shown, key=lambda node: blocks.depth[node])
    }
    # Unused inputs close ranks, which takes a finer grid than the usual half rows.
    rows |= dict.fromkeys(diagram.unused & shown, _UNUSED)
    grid = 1 / _UNUSED if diagram.unused else 2
    others = [node for node in heads if node not in inputs and not column[node]]
    # Delayed signals go where their branches come in: from the step above, or round either side.
    above = len(others) if steps else len(others) // 2
    orders = [
        others[:above] + inputs + others[above:] if inputs else [],
        [exits.get(node, node) for node in outputs if node in exits or node not in inputs],
    ]
    level = columns.heights(column, links, orders, rows, below=returning)
    origin = level[heads[0]] if heads else 0
    pitch = ROW * stretch / grid
    y = {k: -pitch * np.floor(grid * (own - origin) + 0.501) for k, own in level.items()}

    blocks.align(column)
    x = _column_edges(blocks, column, y, edges, label_widths, stretch)
    at = {
        node: np.array([x[column[head[node]]], y[head[node]]]) + blocks.offset(node) * (1, stretch)
        for node in sorted(shown)
    }
    ends = {n: np.array([x[last], y[exits[head[n]]]]) for n in shown if head[n] in exits}
    if steps:
        drop = np.array([0, np.ptp(list(y.values())) + 0.9 * ROW * stretch])
        first = {steps[node][0]: node for node in shown}
        copies = [(node, first[name], t * drop) for node, (name, t) in steps.items()]
        at, ends = ({n: own[k] - down for n, k, down in copies if k in own} for own in (at, ends))
    return Placement(at, ends, {node for node in at if head[node] in returning})


def _flow(
    blocks: Clusters, edges: list[int], inputs: list[int]
) -> tuple[list[tuple[int, int, float]], set[int]]:
    """The links that set the columns, as `columns.heights` takes them, and the returning nodes.

    A loop is opened at its delay. But a short one through a state is drawn as in a block diagram:
    the state's delay lies in the line of flow, and the terms that lead back run below that.
    """
    diagram, head, loop = blocks.diagram, blocks.head, blocks.loop
    sizes = Counter(loop[node] for node in diagram.anchors if node in loop)
    in_line = diagram.integrators | {
        edge for edge in blocks.states if sizes[loop[diagram.sources[edge]]] <= columns.LONGEST_LOOP
    }
    links = [
        (head[u], head[v], float(blocks.depth[v] - blocks.depth[u]))
        for edge, (u, v) in zip(edges, map(diagram.ends, edges))
        if edge in in_line or not (edge in diagram.wiring.delays and loop[u] == loop[v])
    ]
    graph = nx.DiGraph([link[:2] for link in links if link[0] != link[1]])
    states = {head[diagram.targets[edge]] for edge in in_line} & set(graph)
    back, returning = _feedback(graph, states, inputs, diagram.anonymous)
    return [
        (v, u, float(v in returning) - (u in returning)) if {u, v} & returning else (u, v, drop)
        for u, v, drop in links
        if (u, v) not in back or u in returning
    ], returning


def _feedback(
    graph: nx.DiGraph, states: set[int], inputs: list[int], anonymous: set[int]
) -> tuple[set[columns.Pair], set[int]]:
    """The links that close the loops through states, and the terms that lead only to one such."""
    reached = itertools.chain(*nx.bfs_layers(graph, [node for node in inputs if node in graph]))
    made = [node for node in dict.fromkeys([*reached, *sorted(states)]) if node in states]
    for node in made:  # the states, and then the terms that are made of states alone
        terms = (v for v in graph.succ[node] if v in anonymous and v not in made)
        made += [v for v in terms if set(graph.pred[v]).issubset(made)]
    onward, back = graph.copy(), set()
    onward.remove_edges_from(graph.out_edges(made))
    for u, v in graph.out_edges(made):
        if nx.has_path(onward, v, u):
            back.add((u, v))
        else:
            onward.add_edge(u, v)
    returning: set[int] = set()
    for node in reversed(made):
        if node in anonymous and len(graph.succ[node]) == 1 and returning >= {*onward.succ[node]}:
            returning.add(node)
    return back, returning


def _column_edges(
    blocks: Clusters,
    column: Mapping[int, int],
    y: Mapping[int, float],
    edges: list[int],
    label_widths: Mapping[int, float],
    stretch: float,
) -> list[float]:
    """The x of the outputs in each column. A gap grows with the branches that must fit in it."""
    count = max(column.values(), default=0) + 1
    width, gap, labels = np.zeros(count), np.full(count, 44.0), Counter[int]()
    for node, top in blocks.head.items():
        if top in column:
            width[column[top]] = max(width[column[top]], -blocks.shift[node])
    for edge in edges:
        u, v = blocks.diagram.ends(edge)
        a, b = blocks.head[u], blocks.head[v]
        if (
            column[a] > column[b]
            and edge in blocks.widths
            and edge not in blocks.diagram.wiring.delays
        ):
            gap[column[a]] = max(gap[column[a]], LEAD + blocks.widths[edge])
        if column[a] < column[b]:
            rise = abs(y[a] + blocks.offset(u)[1] - y[b] - blocks.offset(v)[1]) / stretch
            boxed = LEAD + blocks.widths[edge] if edge in blocks.widths else 0
            gap[column[b]] = max(gap[column[b]], boxed, 0.6 * rise / (column[b] - column[a]))
            labels[column[b]] += edge in label_widths
        if column[a] != column[b] and label_widths.get(edge, 0) > _WIDE:
            last, span = max(column[a], column[b]), abs(column[a] - column[b])
            gap[last] = max(gap[last], (label_widths[edge] + 30) / span)
    for place, number in labels.items():
        gap[place] = max(gap[place], min(64 + 10 * number, 280) if number else 0)
    return np.cumsum(width + stretch * gap).tolist()


def given(
    pos: Positions, names: Mapping[int, Node], needed: Iterable[int]
) -> dict[int, np.ndarray]:
    """A user's positions by number, checked. Each of `needed` must have one."""
    if not isinstance(pos, Mapping):
        raise ValueError(f"pos is a {type(pos).__name__}: give a dict from nodes to (x, y)")
    if missing := [names[k] for k in needed if names[k] not in pos]:
        raise ValueError(f"pos has no position for {listing(missing)}: give each an (x, y)")
    at: dict[int, np.ndarray] = {}
    taken: dict[tuple[float, ...], Node] = {}
    for k, node in names.items():
        if node in pos:
            try:
                at[k] = np.array(pos[node], float).reshape(2)
                np.asarray_chkfinite(at[k])
            except (TypeError, ValueError):
                raise ValueError(
                    f"pos[{node!r}] is {pos[node]!r}: use two finite numbers"
                ) from None
            if (other := taken.setdefault(tuple(at[k]), node)) is not node:
                raise ValueError(f"pos puts {other!r} and {node!r} in one place: move one")
    return at


def _closest(points: np.ndarray) -> float:
    return float(KDTree(points).query(points, [2])[0].min()) if len(points) > 1 else np.inf


def follow(blocks: Clusters, pos: Positions, stretch: float) -> Placement:
    """Scale a user's positions so that the symbols fit, and add the nodes that they leave out."""
    diagram = blocks.diagram
    names = {k: node for k, node in enumerate(diagram.nodes) if k not in diagram.stubs}
    at = given(pos, names, sorted(set(blocks.head.values())))
    scale = 1.0
    if len(at) > 1:
        points = np.array(list(at.values()))
        reach = max([0, *(np.hypot(*blocks.offset(n)) for n in blocks.head if n not in at)])
        used = np.array([point for node, point in at.items() if node not in diagram.unused])
        scale = max((reach + 0.8 * ROW) / _closest(used), _UNUSED * ROW / _closest(points))
        for edge, width in blocks.widths.items():
            u, v = diagram.ends(edge)
            if u in at and v in at and u != v:
                scale = max(scale, (LEAD + width) / np.hypot(*(at[u] - at[v])))
        # Positions from `layout` already fit. Keeping their scale makes pictures comparable.
        scale = min(1.0 if 0.3 < scale < 1.001 else scale, 4000 / np.ptp(points, axis=0).max())
    scale *= stretch
    return Placement(
        {
            node: scale * at[node] if node in at else scale * at[top] + blocks.offset(node)
            for node, top in blocks.head.items()
        }
    )
