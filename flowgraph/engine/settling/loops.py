"""A network's loops without delays: which nodes lag, and which are solved for.

Units lag, as in section C1.2.8.1. Plain nodes do not, so a cycle of them is an equation that holds
at every instant.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from flowgraph.engine.planning.ordering import Levels, closure, levels
from flowgraph.engine.settling.contraction import Bounds, Regime, slopes
from flowgraph.graph.wiring import Gains, Wiring
from flowgraph.support.indexing import integers, marked, order, ranges


class Inner(NamedTuple):
    """The branches among some nodes, but for delays. Their ends are places among those nodes."""

    edges: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    linear: bool  # so that the nodes have at most one isolated fixed point


class Loops:
    """What follows from a wiring alone, and so is shared by all of its plans."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._count = wiring, len(wiring.nodes)
        self.levels = levels(self._count, *wiring.instantaneous)
        self.members = self.levels.loops
        self._inner: dict[tuple[int, ...], Inner] = {}

    @cached_property
    def looped(self) -> np.ndarray:
        """A mask of the nodes that are in a loop."""
        return marked(self._count, [node for nodes in self.members for node in nodes])

    @cached_property
    def signals(self) -> np.ndarray:
        """A mask of the nodes that depend on an input, a delay or a loop, not on weights alone."""
        wiring = self._wiring
        moving = marked(self._count, [*wiring.inputs, *(wiring.targets[e] for e in wiring.delays)])
        return closure(moving | self.looped, *wiring.ends)

    @cached_property
    def lagging(self) -> list[int]:
        """The outputs of nonlinear branches, but for mere functions of weights, such as exp(θ)."""
        wiring, names = self._wiring, self._wiring.nodes
        outputs = wiring.ends[1][integers(wiring.functions)]
        weights = outputs[~self.signals[outputs]].tolist()
        weights = [node for node in weights if (names[node], "sum") not in wiring.node_numbers]
        return sorted(wiring.lagging.difference(weights))

    @cached_property
    def unknowns(self) -> set[int]:
        """The plain nodes that are solved for: those where signals meet or part on a plain cycle.

        The rest only pass a signal on, so putting a gain into a branch changes no equation.
        """
        plain = self.looped > marked(self._count, self._wiring.lagging)
        sources, targets = self._wiring.instantaneous
        if not np.count_nonzero(kept := plain[sources] & plain[targets]):
            return set()
        cycles = levels(self._count, sources[kept], targets[kept]).loops
        return {node for nodes in cycles for node in self.junctions(nodes) or nodes[:1]}

    def junctions(self, nodes: list[int]) -> list[int]:
        return [node for node in nodes if self._junctions[node]]

    @cached_property
    def _junctions(self) -> list[bool]:
        wiring = self._wiring
        ports = marked(self._count, [*wiring.inputs, *wiring.outputs])
        return (ports | (np.bincount(wiring.ends.ravel(), minlength=self._count) > 2)).tolist()

    @cached_property
    def starts(self) -> list[int]:
        """The nodes that a state gives a start, after the delayed ones."""
        return [*self.lagging, *sorted(self.unknowns)] if self.members else []

    def inner(self, nodes: list[int]) -> Inner:
        """For the nodes of a loop, which are in order."""
        if (key := tuple(nodes)) not in self._inner:
            (entering, starts, counts), own = self._entering, integers(nodes)
            edges = entering[ranges(starts[own], counts[own])]
            sources = self._wiring.ends[0][edges]
            places = own.searchsorted(sources)
            (kept,) = (own.take(places, mode="clip") == sources).nonzero()
            edges, targets = edges[kept], np.arange(len(own)).repeat(counts[own])[kept]
            products = [k for k, node in enumerate(nodes) if node in self._wiring.products]
            multiplies = products and np.bincount(targets, minlength=len(own))[products].max() > 1
            linear = not (multiplies or np.count_nonzero(self._curved[edges]))
            self._inner[key] = Inner(edges, places[kept], targets, linear)
        return self._inner[key]

    @cached_property
    def _entering(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges that are not delays by their targets, and each node's first and count."""
        (edges,) = (~marked(len(self._wiring.sources), self._wiring.delays)).nonzero()
        counts = np.bincount(targets := self._wiring.ends[1][edges], minlength=self._count)
        return edges[order(targets)], counts.cumsum() - counts, counts

    @cached_property
    def _curved(self) -> np.ndarray:
        curved = np.zeros(len(self._wiring.sources), bool)
        for function, edges in self._wiring.nonlinear:
            curved[edges] = slopes(function) != (1, 1)
        return curved

    def direct(self, nodes: list[int]) -> bool:
        """Whether whole steps that contract find what the dynamics would, whatever the weights."""
        mixed = not (self.unknowns.isdisjoint(nodes) or self._wiring.lagging.isdisjoint(nodes))
        return not mixed and self.inner(nodes).linear

    def regime(self, gains: Gains) -> Regime:
        return self._bounds.regime(gains) if self.members else Regime()

    @cached_property
    def _bounds(self) -> Bounds:
        loops = [(nodes, *self.inner(nodes)[:3], self.direct(nodes)) for nodes in self.members]
        return Bounds(self._wiring, loops)

    @cached_property
    def joined(self) -> Levels:
        """The levels if each loop of units takes in the units that feed it.

        Those start from rest too, and their course may decide where the loop ends. Products,
        plain cycles, and nonlinearities whose slope has no bound count as settled already.
        """
        wiring, count, (sources, targets) = self._wiring, self._count, self._wiring.instantaneous
        settled = {wiring.targets[e] for e, f in wiring.functions.items() if not slopes(f)}
        settled |= wiring.products | self.unknowns
        for nodes in self.members:
            settled.update(() if settled.isdisjoint(nodes) else nodes)
        ends = [n[0] for n in self.members if n[0] not in settled and not self.inner(n).linear]
        usable = ~(barred := marked(count, settled))[sources]
        feeding = closure(marked(count, ends), targets[usable], sources[usable])
        # A barred node between two of them would be drawn in too, so what it waits for stays out.
        if settled:
            waited = barred & closure(feeding, targets, sources)
            feeding &= ~closure(waited, targets, sources)
        onward = wiring.ends.compress(feeding[wiring.ends[1]], axis=1)
        moving = closure(feeding & marked(count, self.lagging), *onward)
        depth = self.levels.depth  # a link between two of one depth is within a loop already
        back = moving[sources] & moving[targets] & (depth[sources] != depth[targets])
        if not np.count_nonzero(back):
            return self.levels
        return levels(count, np.append(sources, targets[back]), np.append(targets, sources[back]))
