"""How sequences respond to their starts and to the weights.

The linearized network runs beside the network itself, in a variant for each unknown. A start's
variant begins with a unit increment in one delay, and a weight's holds a unit change.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.derivatives.joint import Derived, with_increments
from flowgraph.graph.wiring import Wiring
from flowgraph.network import Network
from flowgraph.running.snapshot import Snapshot

if TYPE_CHECKING:
    from flowgraph.engine.updates import Learning

_PYTHON = 100  # a window in Python takes at least as long as so many steps of the kernels
_LARGEST_STATE = 1 << 23  # numbers
_BEFORE = "before the start"

Carried = tuple[np.ndarray, ...]


class Sensitivities(NamedTuple):
    """Results, and their derivatives for the unknowns."""

    outputs: np.ndarray  # (rows, outputs)
    jacobian: np.ndarray  # (rows, outputs, unknowns)
    final: np.ndarray  # (sequences, delayed nodes), after the last step
    final_jacobian: np.ndarray  # (sequences, delayed nodes, unknowns)


def sensitivities(snapshot: Snapshot, data: Data, weights: bool) -> Sensitivities:
    """For the delayed nodes' starts, and then perhaps the free weights."""
    return Increments(snapshot, "quadratic").run(data, weights, starts=True)


class Increments:
    """A sequential network joined to its increments, at the outputs that `cost` reads."""

    def __init__(self, snapshot: Snapshot, cost: Any) -> None:
        self._derived = Derived.of(snapshot, cost, _with_held_changes)
        self._joint, self._free = self._derived.snapshot(snapshot), snapshot.wiring.free
        if (key := (Increments, snapshot.scored(cost))) not in snapshot.plans:
            snapshot.plans[key] = _columns(snapshot, self._joint)
        self._rest, self._before, self._own, self._twins, self._changes = snapshot.plans[key]

    def run(
        self,
        data: Data,
        weights: bool = True,
        starts: bool = False,
        carried: Carried | None = None,
        parts: int = 1,
    ) -> Sensitivities:
        """For compact data, which may be one of so many `parts`. NaN stays in its sequence.

        The unknowns are the delayed nodes' `starts`, and then the free `weights`. To go on from
        an earlier run, `carried` has its `final` and `final_jacobian`.
        """
        from flowgraph.engine.own_code.variants import variants

        joint, twins, state = self._joint, self._twins, self._start(data, weights, starts)
        if carried is not None:
            state[:, self._before] = 0
            state[:, self._own[1, : len(twins)]], state[:, twins] = (
                carried[0][..., None],
                carried[1],
            )
        varied, shared = (*twins, *self._changes), len(joint.wiring.outputs) // 2
        o, jacobian, final = variants(
            *joint.ready(), data, state, varied, shared, joint.calls * parts
        )
        own = final[:, self._own[1, : len(twins)], 0]
        return Sensitivities(o, jacobian, own, final[:, twins])

    def learn(self, data: Data, how: Learning) -> np.ndarray | None:
        """The weights after an epoch of real-time learning, if code for that would pay."""
        from flowgraph.engine import execute, updates

        plan, weights = self._joint.ready()
        steps = self._joint.calls * _PYTHON * len(data.x) // (how.batch * (how.window or 1))
        size = how.batch * len(self._rest) * len(self._changes)
        if size > _LARGEST_STATE or not execute.repays(plan, steps):
            return None
        places = np.append(self._free, -1)[self._derived.labels]
        varied = *self._twins, *self._changes
        return updates.in_real_time(plan, weights, data, how, places, varied, self._start)

    def _start(self, data: Data, weights: bool = True, starts: bool = False) -> np.ndarray:
        joint, twins = self._joint, self._twins
        unknowns = [*twins[: None if starts else 0], *self._changes[: None if weights else 0]]
        state = np.empty((data.count, len(self._rest), len(unknowns)), joint.dtype)
        state[:] = self._rest[:, None]
        if data.state is None:
            state[:, self._before] = 1
        else:
            state[:, self._own[1]] = data.state[:, self._own[0], None]
        state[:, unknowns, np.arange(len(unknowns))] = 1
        return state


def _with_held_changes(net: Network, wiring: Wiring) -> Network:
    """All that sets the variants apart is in the state, and so is whether initial values count."""
    joint = with_increments(net, wiring, True)
    for place in range(len(wiring.free_edges)):
        joint.add_delay(("change", place), ("change", place))
    for edge in (edge for edge, initial in wiring.delays.items() if initial):
        first, target = ("first step", edge), wiring.targets[edge]
        for key in "initial", "label", "trainable", "tie":
            joint.edges[wiring.sources[edge], target].pop(key, None)
        joint.add_delay(_BEFORE, first)
        joint.add_edge(
            first, target, weight=0.0, trainable=bool(wiring.free[edge] >= 0), label=edge
        )
    return joint


def _columns(snapshot: Snapshot, joint: Snapshot) -> tuple[Any, ...]:
    """The joint state at rest. Then its columns: before the start, the network's, twins, changes.

    The network's come in pairs with their own numbers, as a joint loop may solve for other nodes.
    """
    wiring, names = snapshot.wiring, joint.wiring.nodes
    column = {(names[node], past): k for k, (node, past) in enumerate(joint.columns)}
    rest = [0.0 if past else joint.wiring.rest.get(node, 0.0) for node, past in joint.columns]
    return (
        np.array(rest),
        [k for key, k in column.items() if key == (_BEFORE, True)],
        np.array([(k, column[key]) for k, key in enumerate(snapshot.columns) if key in column]).T,
        [column[(node, "twin"), True] for node in wiring.delayed],
        [column[("change", place), True] for place in range(len(wiring.free_edges))],
    )
