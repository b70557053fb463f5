"""A network's loops without delays: which nodes lag, and which are solved for.

Units lag, as in section C1.2.8.1. Plain nodes do not, so a cycle of them is an equation that holds
at every instant.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import numpy as np

from flowgraph.engine.contraction import Bounds, Regime, slopes
from flowgraph.engine.ordering import Levels, levels
from flowgraph.graph.wiring import Gains, Wiring, components, is_loop, reachable


class Loops:
    """What follows from a wiring alone, and so is shared by all of its plans."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._ports = wiring, {*wiring.inputs, *wiring.outputs}
        self.levels = levels(len(wiring.nodes), *wiring.instantaneous)
        self.members = self.levels.loops

    @cached_property
    def signals(self) -> set[int]:
        """The nodes that depend on an input, a delay or a loop, and not on weights alone."""
        wiring = self._wiring
        moving = {*wiring.inputs, *(node for nodes in self.members for node in nodes)}
        moving.update(wiring.targets[edge] for edge in wiring.delays)
        return reachable(moving, wiring.targets, wiring.outgoing)

    @cached_property
    def lagging(self) -> list[int]:
        """The outputs of nonlinear branches, but for mere functions of weights, such as exp(θ)."""
        wiring, names = self._wiring, self._wiring.nodes
        weights = wiring.lagging - self.signals
        weights &= {wiring.targets[edge] for edge in wiring.functions}
        weights -= {node for node in weights if (names[node], "sum") in wiring.node_numbers}
        return sorted(wiring.lagging - weights)

    @cached_property
    def unknowns(self) -> set[int]:
        """The plain nodes that are solved for: those where signals meet or part on a plain cycle.

        The rest only pass a signal on, so putting a gain into a branch changes no equation.
        """
        wiring = self._wiring
        plain = {node for nodes in self.members for node in nodes} - wiring.lagging
        before = {node: [u for u in wiring.before[node] if u in plain] for node in sorted(plain)}
        cycles = (nodes for nodes in components(before) if is_loop(nodes, before))
        return {node for nodes in cycles for node in self.junctions(nodes) or nodes[:1]}

    def junctions(self, nodes: list[int]) -> list[int]:
        wiring, ports = self._wiring, self._ports
        return [n for n in nodes if n in ports or len(wiring.incoming[n] + wiring.outgoing[n]) > 2]

    @cached_property
    def starts(self) -> list[int]:
        """The nodes that a state gives a start, after the delayed ones."""
        return [*self.lagging, *sorted(self.unknowns)] if self.members else []

    def edges(self, nodes: Collection[int]) -> list[int]:
        """The branches among some nodes, but for delays."""
        wiring, inside = self._wiring, set(nodes)
        edges = (edge for node in nodes for edge in wiring.incoming[node])
        return [e for e in edges if wiring.sources[e] in inside and e not in wiring.delays]

    def linear(self, nodes: Collection[int]) -> bool:
        """Whether a loop is, so that it has at most one isolated fixed point."""
        wiring, edges = self._wiring, self.edges(nodes)
        functions = filter(None, map(wiring.functions.get, edges))
        factors = [
            wiring.targets[edge] for edge in edges if wiring.targets[edge] in wiring.products
        ]
        return len(set(factors)) == len(factors) and all(slopes(f) == (1, 1) for f in functions)

    def direct(self, nodes: Collection[int]) -> bool:
        """Whether whole steps that contract find what the dynamics would, whatever the weights."""
        mixed = not (self.unknowns.isdisjoint(nodes) or self._wiring.lagging.isdisjoint(nodes))
        return not mixed and self.linear(nodes)

    def regime(self, gains: Gains) -> Regime:
        return self._bounds.regime(gains) if self.members else Regime()

    @cached_property
    def _bounds(self) -> Bounds:
        loops = [(self.edges(nodes), self.direct(nodes)) for nodes in self.members]
        return Bounds(self._wiring, loops)

    @cached_property
    def joined(self) -> Levels:
        """The levels if each loop of units takes in the units that feed it.

        Those start from rest too, and their course may decide where the loop ends. Products,
        plain cycles, and nonlinearities whose slope has no bound count as settled already.
        """
        wiring = self._wiring
        barred = {wiring.targets[e] for e, f in wiring.functions.items() if not slopes(f)}
        barred |= wiring.products | self.unknowns
        for nodes in self.members:
            barred.update(() if barred.isdisjoint(nodes) else nodes)
        usable = [
            [e for e in edges if e not in wiring.delays and wiring.sources[e] not in barred]
            for edges in wiring.incoming
        ]
        ends = {n[0] for n in self.members if n[0] not in barred and not self.linear(n)}
        feeding = reachable(ends, wiring.sources, usable)
        # A barred node between two of them would be drawn in too, so what it waits for stays out.
        instant = [[e for e in edges if e not in wiring.delays] for edges in wiring.incoming]
        waited = barred & reachable(set(feeding), wiring.sources, instant)
        feeding -= reachable(waited, wiring.sources, instant)
        onward = [[e for e in edges if wiring.targets[e] in feeding] for edges in wiring.outgoing]
        moving = reachable(feeding.intersection(self.lagging), wiring.targets, onward)
        back = wiring.ends[::-1, self.edges(moving)]
        return levels(len(wiring.nodes), *np.hstack([wiring.instantaneous, back]))
