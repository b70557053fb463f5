"""The checks and the bookkeeping behind a network's builders."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from networkx.classes.reportviews import NodeDataView

from flowgraph import branches
from flowgraph.branches import BIAS, Bounds, Edge, Node, check_name, refuse_second
from flowgraph.errors import NetworkError
from flowgraph.graph import insides, parameters, weights
from flowgraph.graph.wiring import ports
from flowgraph.support.ranges import WHOLE, check

_SIDES = "input", "output"
_NOTES = "_tied", "_drawn", "_last_port"  # what the builders remember, to spare a scan per call


class Builder(nx.DiGraph):
    """The base of `Network`, whose builders check everything before they change anything."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _NOTES}

    def add_nodes_from(self, nodes_for_adding: Iterable[Any], **attr: Any) -> None:
        """As networkx's. Another network's inputs and outputs come after those of this one.

        That is how `update`, `networkx.compose` and `networkx.union` keep them in order.
        """
        if not (isinstance(nodes_for_adding, NodeDataView) and self._has_ports):
            super().add_nodes_from(nodes_for_adding, **attr)
        else:
            nodes = list(nodes_for_adding)
            sides = {side: ports(nodes, side) for side in _SIDES}
            plain = [(n, {k: m for k, m in marks.items() if k not in sides}) for n, marks in nodes]
            super().add_nodes_from(plain, **attr)
            for side, added in sides.items():
                for node in added:
                    if side not in self.nodes[node]:
                        self._add_port(node, side)
        for note in _NOTES if isinstance(nodes_for_adding, NodeDataView) else ():
            self.__dict__.pop(note, None)

    def _check_target(self, v: Node, by_branch: bool = True) -> None:
        check_name(v)
        marks = insides.marks(self).get(v, {})
        if branches.is_bias(v, marks):
            raise NetworkError(f"{v!r} is fixed at 1, so nothing can feed it")
        if by_branch and marks.get("product"):
            raise NetworkError(
                f"{v!r} is a product node, which takes only its factors: add into one of them"
            )

    def _check_branch(self, u: Node, v: Node) -> None:
        check_name(u)
        self._check_target(v)
        if u in insides.before(self).get(v, ()):
            refuse_second(u, v)

    def _add_branch(self, u: Node, v: Node, branch: dict[str, Any]) -> None:
        self.add_edge(u, v, **branch)
        if u is BIAS:
            insides.marks(self)[u].setdefault("bias", True)
        if "tie" in branch:
            self._tied.setdefault(branch["tie"], []).append((u, v))

    def _add_port(self, node: Node, side: str) -> None:
        check_name(node)
        if side in insides.marks(self).get(node, ()):
            raise NetworkError(
                f"{node!r} is already an {side}: for a second one, join a new node to it by a gain"
            )
        self._last_port += 1
        self.add_node(node, **{side: self._last_port})

    def _gain(
        self, u: Node, v: Node, weight: Any, trainable: bool, tie: Hashable, bounds: Bounds | None
    ) -> dict[str, Any]:
        gain = {"weight": branches.checked_gain(weight, u, v)}
        if not trainable:
            gain["trainable"] = False
        return self._constrained(u, v, gain, tie, bounds)

    def _constrained(
        self, u: Node, v: Node, branch: dict[str, Any], tie: Hashable, bounds: Bounds | None
    ) -> dict[str, Any]:
        """A new branch with its tie and bounds, which its weight must agree with."""
        weight = branch[branches.weight_key(branch)]
        if tie is not None:
            branch["tie"] = tie
            if branches.varies(weight):
                raise NetworkError(f"the gain of {u!r} -> {v!r} varies, so it cannot be tied")
            for first in self._tie(tie):
                if (known := branches.held_weight(first)) != weight:
                    raise NetworkError(
                        f"branch {u!r} -> {v!r} has weight {weight}, but its tie {tie!r} has "
                        f"{known}: give tied gains the same value"
                    )
                bounds = first.get("bounds") if bounds is None else bounds
        if ends := branches.checked_bounds(branch | {"bounds": bounds}, weight, u, v):
            branch["bounds"] = branches.as_bounds(ends)
        return branch

    def _tie(self, tie: Hashable, most: int | None = 1) -> list[dict[str, Any]]:
        """The first few branches of a tie."""
        if tie is None:
            return []
        check_name(tie, "tie")
        found = [self.get_edge_data(*edge, {}) for edge in self._tied.get(tie, [])[:most]]
        if all(branch.get("tie") == tie for branch in found):
            return found
        del self._tied
        return self._tie(tie, most)

    def _draw(
        self, sums: list[Node], count: int, ends: Any, tied: bool
    ) -> tuple[list[float], list[float], list[int]]:
        """Draws for `count` more links to each sum, their weights, and the fan-ins behind those."""
        sums, before = sums[:1] if tied else sums, insides.before(self)
        rooms = [self._drawn[v].room(len(before[v]) + count) for v in sums]
        check("seed", seed := self.graph.get("seed", 0), WHOLE, NetworkError)
        count = 1 if tied else count
        draws = weights.draws(seed, count * len(sums), self.graph.get("draws", 0))
        return draws.tolist(), weights.scaled(draws, np.repeat(rooms, count), ends).tolist(), rooms

    def _note_draws(
        self, sums: list[Node], starts: list[Node], draws: list[float], rooms: list[int]
    ) -> None:
        def assign(branch: dict[str, Any], value: float) -> None:
            for other in self._tie(branch.get("tie"), None) or [branch]:
                other[branches.weight_key(other)] = value

        for k, (v, room) in enumerate(zip(sums, rooms)):
            (drawn := self._drawn[v]).narrow(room, assign)
            drawn.branches += map(insides.before(self)[v].__getitem__, starts)
            drawn.draws += draws[k * len(starts) : (k + 1) * len(starts)]

    @property
    def _has_ports(self) -> bool:
        return any(side in marks for marks in insides.marks(self).values() for side in _SIDES)

    @cached_property
    def _tied(self) -> dict[Hashable, list[Edge]]:
        return parameters.find_ties(self)[0]

    @cached_property
    def _drawn(self) -> defaultdict[Node, weights.Drawn]:
        return defaultdict(weights.Drawn)

    @cached_property
    def _last_port(self) -> int:
        marks = insides.marks(self).values()
        return max((m.get(side, -1) for m in marks for side in _SIDES), default=-1)
