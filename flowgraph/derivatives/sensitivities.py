"""How sequences respond to their starts and to the weights, all sequences abreast.

The linearized network runs beside the network itself, with a lane for each sequence and unknown.
A start's lane begins with a unit increment in one delay, and a weight's holds a unit change.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowgraph.building.common import set_ports
from flowgraph.data.arrays import NO_SPANS, Data
from flowgraph.derivatives.joint import Derived, with_increments
from flowgraph.graph.wiring import Wiring
from flowgraph.network import Network
from flowgraph.running.snapshot import Snapshot


class Sensitivities(NamedTuple):
    """The unknowns are the columns of the state, and then perhaps the free weights."""

    outputs: np.ndarray  # (rows, outputs)
    jacobian: np.ndarray  # (rows, outputs, unknowns)
    final: np.ndarray  # (sequences, delayed nodes), after the last step
    final_jacobian: np.ndarray  # (sequences, delayed nodes, unknowns)


def sensitivities(snapshot: Snapshot, data: Data, weights: bool) -> Sensitivities:
    """For compact data with a state. A sequence that overflows gives NaN, and harms no other."""
    derived = Derived.of(snapshot, "quadratic", _with_held_changes)
    joint, wiring = derived.snapshot(snapshot), snapshot.wiring
    if sensitivities not in snapshot.plans:
        snapshot.plans[sensitivities] = _columns(wiring, joint)
    own, unknowns = snapshot.plans[sensitivities]
    states, outputs = len(own), len(wiring.outputs)
    lanes = len(unknowns) if weights else states

    state: Any = np.tile(derived.state(snapshot, data), (lanes, 1, 1))
    state[np.arange(lanes), :, unknowns[:lanes]] = 1
    spans = NO_SPANS
    if data.count * data.steps != len(data.x):
        shifts = np.outer(np.arange(lanes), [len(data.x), 0])
        spans = (data.extents() + shifts[:, None]).ravel()
    run = Data(np.tile(data.x, (lanes, 1)), lanes * data.count, data.steps, data.shape, spans)
    run.state = state.reshape(run.count, -1)
    final: Any = joint.new_state(run)
    seen = joint.observe(run, joint.wiring.outputs, final).reshape(lanes, len(data.x), -1)
    final = final.reshape(state.shape)
    return Sensitivities(
        seen[0, :, :outputs],
        seen[:, :, outputs:].transpose(1, 2, 0),
        final[0][:, own],
        final[:, :, unknowns[:states]].transpose(1, 2, 0),
    )


def _with_held_changes(net: Network, wiring: Wiring) -> Network:
    """Each change of a weight is kept in a delay, so that lanes differ only in their states."""
    joint = with_increments(net, wiring, True)
    inputs, changes = joint.inputs[: len(wiring.inputs)], joint.inputs[len(wiring.inputs) :]
    set_ports(joint, "input", inputs)
    for change in changes:
        joint.add_delay(change, change)
    return joint


def _columns(wiring: Wiring, joint: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    """Where the joint state has the network's own, and where it has the unknowns' increments."""
    column = {joint.wiring.nodes[node]: k for k, node in enumerate(joint.wiring.delayed)}
    twins = [(node, "twin") for node in wiring.delayed]
    changes = [("change", place) for place in range(len(wiring.free_edges))]
    own, unknowns = ([column[n] for n in nodes] for nodes in (wiring.delayed, twins + changes))
    return np.array(own), np.array(unknowns)
