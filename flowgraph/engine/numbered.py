"""A network with labels for gains, to learn what the transformations do with each weight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from flowgraph.branches import Node, Symbol
from flowgraph.graph import insides
from flowgraph.graph.wiring import Gains, Wiring, from_lists
from flowgraph.network import Network


@dataclass(frozen=True)
class Given(Symbol):
    """The gain of an edge that has a value for each pattern or step."""

    edge: int


class Draft(Network):
    """A network that is only read. It is flat lists until a neighbour is asked for.

    In a large graph, the attributes of the branches and their filing by node are most of the cost
    of a transformation. So a plain gain is kept as its number alone.
    """

    sources: list[Any]
    targets: list[Any]
    _values: list[Any]

    @classmethod
    def assemble(cls, graph: Any, nodes: Any, edges: Any, copy: bool = False) -> Self:
        net = cls(**graph)
        insides.fill(net, nodes, ())
        net.sources, net.targets, net._values = sources, targets, values = [], [], []
        for u, v, branch in edges:
            sources.append(u)
            targets.append(v)
            values.append(branch.get("weight", branch) if len(branch) == 1 else branch)
        return net

    def attributes(self) -> Iterator[dict[str, Any]]:
        return (value if type(value) is dict else {"weight": value} for value in self._values)

    def branches(self) -> Iterator[tuple[Node, Node, dict[str, Any]]]:
        return zip(self.sources, self.targets, self.attributes())

    @cached_property
    def _filed(self) -> Network:
        return Network.assemble({}, insides.marks(self).items(), self.branches())

    adj = succ = property(lambda self: self._filed.adj)
    pred = property(lambda self: self._filed.pred)
    edges = property(lambda self: self._filed.edges)


def read_numbered(net: Network) -> tuple[Wiring, Gains]:
    """As `read`, for a network whose nodes are named by their numbers."""
    draft = net if isinstance(net, Draft) else Draft.assemble({}, (), net.branches())
    return from_lists(net, draft.sources, draft.targets, draft.attributes())


def numbered(wiring: Wiring, outputs: Sequence[int], kind: type[Network] = Network) -> Network:
    """The network with numbers for names, and each edge's number in place of its gain.

    The labels come through `linearize` and `transpose`, and say which weight each branch of the
    result has. So that result need not be made again when the weights change.
    """
    marks: list[dict[str, Any]] = [{}] * len(wiring.nodes)
    lags, instant = {"lags": True}, {"lags": False}
    for edge in wiring.functions:
        marks[wiring.targets[edge]] = instant
    for node in wiring.lagging:
        marks[node] = lags
    for key, nodes in ("bias", wiring.biases), ("product", wiring.products):
        for node in nodes:
            marks[node] = marks[node] | {key: True}
    for node, value in wiring.rest.items():
        marks[node] = marks[node] | {"rest": value}
    for side, ports in ("input", wiring.inputs), ("output", outputs):
        for place, node in enumerate(ports):
            marks[node] = marks[node] | {side: place}
    nonlinear = {function: {"function": function} for function in wiring.functions.values()}
    special: dict[int, Any] = {edge: nonlinear[f] for edge, f in wiring.functions.items()}
    special |= {edge: {"delay": 1} for edge in wiring.delays}
    special |= {edge: {"weight": Given(edge)} for edge in wiring.varying}
    special |= {edge: {"weight": 1.0} for node in wiring.products for edge in wiring.incoming[node]}
    branches = (special.get(e) or {"weight": float(e)} for e in range(len(wiring.sources)))
    return kind.assemble({}, enumerate(marks), zip(wiring.sources, wiring.targets, branches))
