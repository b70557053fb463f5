"""A network reduced to its units and the links between them, without their helper nodes."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

import numpy as np

from flowgraph.drawing.diagram import Diagram


class Links:
    """Units are numbered from 0, inputs first and outputs last.

    A link is a path of branches. It may leave its source through delays and nonlinearities and then
    gains, and reach its target through more gains. Links may share those, but each has one branch
    of its own.

    Attributes
    ----------
    units : list
        The node that stands for each unit.
    unit_of : ndarray
        The unit of each node, or -1 for a bias.
    edges, carriers : ndarray
        For each link, its own branch, and the branch that holds its free weight if there is one.
    ends : ndarray
        A row for each link, with its source and its target unit.
    taps, sinks : ndarray
        For each link, the nodes between which it acts as one gain.
    lags : ndarray
        The steps that each link takes.
    """

    def __init__(self, diagram: Diagram) -> None:
        self.diagram, wiring, count = diagram, diagram.wiring, len(diagram.nodes)
        self._sources = sources = np.array(diagram.sources, int)
        self._targets = targets = np.array(diagram.targets, int)
        self._outlets, self._inlets = outlets, inlets = _relays(diagram)
        owner, root, tap = diagram.owners.copy(), np.arange(count), np.arange(count)
        sink, lag, carrier = np.arange(count), np.zeros(count, int), np.full(count, -1)
        free = (wiring.free >= 0) & diagram.weighted
        for node, edge in outlets.items():
            j = diagram.sources[edge]
            owner[node], root[node], lag[node] = owner[j], root[j], lag[j] + (edge in wiring.delays)
            if diagram.weighted[edge]:
                tap[node], carrier[node] = tap[j], edge if free[edge] else carrier[j]
        for node, edge in inlets.items():
            i = diagram.targets[edge]
            owner[node], sink[node] = owner[i], sink[i]
            carrier[node] = edge if free[edge] else carrier[i]

        others = [*diagram.biases.tolist(), *outlets.values(), *inlets.values()]
        edges = np.setdiff1d(np.arange(len(sources)), others)
        u, v = sources[edges], targets[edges]
        lags = lag[u] + np.isin(edges, list(wiring.delays))
        # Within a unit, only a gain back to where links arrive is a link.
        arrives = np.isin(sink[v], [*sink[v][owner[u] != owner[v]], *diagram.sums])
        bare = np.isin(edges, list(wiring.frozen)) & (diagram.gains.constant[edges] == 1)
        inner = diagram.weighted[edges] & arrives & ~(bare & (tap[u] == u) & (lags == 0))
        kept = (owner[u] != owner[v]) | inner | (root[u] == sink[v])
        self.edges, self.lags, u, v = edges[kept], lags[kept], u[kept], v[kept]
        self.taps, self.sinks = tap[u], sink[v]
        before = np.where(self.taps != u, carrier[u], -1)
        shared = np.maximum(before, np.where(self.sinks != v, carrier[v], -1))
        self.carriers = np.where(free[self.edges] | (shared < 0), self.edges, shared)

        inputs, outputs = owner[diagram.inputs].tolist(), owner[diagram.outputs].tolist()
        last = set(outputs)
        hidden = [k for k in np.unique(owner).tolist() if k not in last and k not in diagram.stubs]
        self.units = list(dict.fromkeys(inputs + hidden + outputs))
        place = np.full(count, -1)
        place[self.units] = np.arange(len(self.units))
        self.unit_of = place[owner]
        self.inputs, self.outputs = place[inputs].tolist(), place[outputs].tolist()
        self.ends = np.column_stack([self.unit_of[u], self.unit_of[v]])

    def gains(self, weights: np.ndarray) -> np.ndarray:
        """Each link's gain, from the branches' `weights`. It is NaN if it is not a constant."""
        diagram = self.diagram
        before, after = np.ones((2, len(diagram.nodes)))
        for node, edge in self._outlets.items():
            if diagram.weighted[edge]:
                before[node] = before[diagram.sources[edge]] * weights[edge]
        for node, edge in self._inlets.items():
            after[node] = after[diagram.targets[edge]] * weights[edge]
        own = np.where(diagram.weighted, weights, np.nan)[self.edges]
        return before[self._sources[self.edges]] * own * after[self._targets[self.edges]]

    @property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """For each link, the nodes whose y and s̄ multiply to the derivative for its gain."""
        return (self.sinks, self.taps) if self.diagram.transposed else (self.taps, self.sinks)

    @cached_property
    def sums(self) -> np.ndarray:
        """For each unit, the node with its s̄: where its links arrive, or if at several, itself."""
        arrivals = np.unique(self.sinks)
        totals = {unit: total for total, unit in self.diagram.sums.items()}
        sums = np.array([totals.get(unit, unit) for unit in self.units], int)
        alone = arrivals[np.bincount(self.unit_of[arrivals])[self.unit_of[arrivals]] == 1]
        sums[self.unit_of[alone]] = alone
        return sums

    def through(self, edge: int | None) -> np.ndarray:
        """The links that a branch is the own branch or the carrier of."""
        return np.flatnonzero((self.edges == edge) | (self.carriers == edge))


def _relays(diagram: Diagram) -> tuple[dict[int, int], dict[int, int]]:
    """The helper nodes that only pass a link on, each after those nearer to its unit.

    An outlet has one branch in, and an inlet has one branch out. Each is given with that branch.
    """
    wiring = diagram.wiring
    biased = {diagram.targets[edge] for edge in diagram.biases.tolist()}
    helpers = np.flatnonzero(diagram.owners != np.arange(len(diagram.nodes))).tolist()
    sums = {node for node in diagram.sums if diagram.role(node) != "delay"}
    plain = set(helpers) - sums - wiring.products - biased
    plain -= {node for node in plain if diagram.role(node) in ("sum", "drive")}

    def only(ends: list[int], fan: Counter[int], nodes: set[int]) -> dict[int, int]:
        edges = np.flatnonzero(np.isin(ends, [node for node in nodes if fan[node] == 1]))
        return {ends[edge]: edge for edge in edges.tolist()}

    entering = only(diagram.targets, diagram.fan_in, plain)
    gains = {node: edge for node, edge in entering.items() if diagram.weighted[edge]}
    boxes = {
        node: edge
        for node, edge in entering.items()
        if edge in diagram.boxed and diagram.sources[edge] not in gains
    }
    outlets = _outwards(gains | boxes, diagram.sources)
    leaving = only(diagram.sources, diagram.fan_out, plain - outlets.keys())
    loose = {node for node in leaving if diagram.role(node) == "term"}  # named after any unit near
    inlets = {
        node: edge
        for node, edge in leaving.items()
        if diagram.weighted[edge]
        and diagram.targets[edge] not in outlets
        and (diagram.owners[diagram.targets[edge]] == diagram.owners[node] or node in loose)
    }
    return outlets, _outwards(inlets, diagram.targets)


def _outwards(relays: dict[int, int], far_ends: list[int]) -> dict[int, int]:
    """Put each relay after the one at the far end of its branch. A ring of them is left out."""
    beyond: dict[int, list[int]] = {}
    for node, edge in relays.items():
        beyond.setdefault(far_ends[edge], []).append(node)
    order = [node for node in beyond if node not in relays]
    for node in order:
        order.extend(beyond.get(node, ()))
    return {node: relays[node] for node in order if node in relays}
