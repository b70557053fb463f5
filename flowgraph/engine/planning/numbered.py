"""A network with labels for gains, to learn what the transformations do with each weight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flowgraph.branches import Symbol
from flowgraph.graph.wiring import Wiring
from flowgraph.network import Network


@dataclass(frozen=True)
class Given(Symbol):
    """The gain of an edge, or of a bundle of them, that has a value for each pattern or step."""

    edge: int


def numbered(wiring: Wiring, outputs: Sequence[int]) -> Network:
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
    return Network.assemble({}, enumerate(marks), zip(wiring.sources, wiring.targets, branches))
