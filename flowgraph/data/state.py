"""The state that a run starts from."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.data.arrays import Data, numbers
from flowgraph.data.columns import listed
from flowgraph.graph.wiring import Wiring


def read_state(data: Data, state: Any, wiring: Wiring) -> None:
    """Add to `data` the state that its sequences start from."""
    names = [wiring.nodes[node] for node in wiring.delayed]
    if not names and (hasattr(state, "keys") or np.size(state)):
        raise ValueError("state is for networks with delays: leave it out")
    if hasattr(state, "keys"):
        array = _state_by_node(state, data, wiring)
    else:
        array = numbers(state, "state", data.x.dtype)
    if array.shape == (len(names),):
        array = np.tile(array, (data.count, 1))
    if array.shape != (data.count, len(names)):
        raise ValueError(
            f"state has shape {array.shape}, but must have {(data.count, len(names))}, with a row "
            f"for each sequence and the last values of {listed(names)}: give that, one row for "
            "all sequences, or a dict by node"
        )
    for item, column in np.argwhere(~np.isfinite(array))[:1]:
        raise ValueError(
            f"state holds {array[item, column]} for node {names[column]!r} in sequence {item}: "
            "give a finite number"
        )
    data.state = array.copy()


def _state_by_node(state: Any, data: Data, wiring: Wiring) -> np.ndarray:
    """A key is a node that is delayed, or one that only holds what a delay gives it."""
    names = [wiring.nodes[node] for node in wiring.delayed]
    column = {name: k for k, name in enumerate(names)}
    ends = (wiring.edge(e) for e in wiring.delays if wiring.incoming[wiring.targets[e]] == [e])
    column |= {v: column[u] for u, v in ends}
    array, keys = np.zeros((data.count, len(names)), data.x.dtype), dict[int, Any]()
    for node, value in dict(state).items():
        if node not in column:
            raise ValueError(f"state names {node!r}, which no delay holds: name {listed(names)}")
        if (other := keys.setdefault(column[node], node)) != node:
            raise ValueError(f"state names {other!r} and {node!r}, the ends of one delay: keep one")
        values = numbers(value, f"the state of {node!r}", data.x.dtype)
        if values.shape not in ((), (1,), (data.count,)):
            raise ValueError(
                f"the state of {node!r} has shape {values.shape}, but x has {data.count} "
                "sequences: give one number, or one for each"
            )
        array[:, column[node]] = values
    place = {node: k for k, node in enumerate(wiring.delayed)}
    for edge, initial in wiring.delays.items():
        if initial and place[wiring.sources[edge]] not in keys:
            u, v = wiring.edge(edge)
            raise ValueError(
                f"state replaces the initial value of the delay {u!r} -> {v!r}, but has no value "
                "for it: give one"
            )
    return array
