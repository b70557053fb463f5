"""The Green's function form of real-time recurrent learning (section C1.2.8.2).

The state's derivatives for the weights obey P ← A·P + B at each step, and that product takes N⁴
operations. Write P = U·S, where the Green's function U is the product of all the A so far. Then
U ← A·U and S ← S + U⁻¹·B. B has the form y_j·s̄_i, so U⁻¹ acts on s̄ alone, and both take N³.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.building.common import set_ports
from flowgraph.data.arrays import Data
from flowgraph.data.state import StateArray
from flowgraph.derivatives.joint import Derived
from flowgraph.engine.rule import derivative
from flowgraph.errors import NetworkError, NumericalError
from flowgraph.graph.wiring import Wiring, reachable
from flowgraph.network import Network
from flowgraph.results import Gradient
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot, score

_ROUNDING = 1e-7  # the largest share of the gradient's terms that may be lost to it


def greens_function(
    net: Network,
    x: ArrayLike,
    d: ArrayLike,
    *,
    cost: str | Cost = "quadratic",
    mask: ArrayLike | None = None,
) -> Gradient:
    """What `rtrl` gives, by the Green's function algorithm of Sun, Chen and Lee (1992).

    For N fully connected units, a step takes N³ operations rather than N⁴. The price is that it
    inverts the matrix of gains from the first state to the present one, which becomes singular as
    the network forgets. So it suits short sequences, and no delay line behind a free weight.

    Raises
    ------
    NumericalError
        At the step where rounding would leave fewer than about six digits.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net, x = fg.topologies.fully_recurrent(1, 3, 1), [0.5, -1.0, 0.2, 0.9]
    >>> np.allclose(greens_function(net, x, x).vector, fg.gradient(net, x, x).vector)
    True
    """
    snapshot = Snapshot.of(net)
    wiring, data = snapshot.wiring, snapshot.read(x, d, mask, cost)
    if not len(wiring.free_edges):
        raise NetworkError("the network has no free weight: add a trainable gain")
    data.require_finite()  # the engine sees only single steps, so it would name the wrong place
    snapshot.observe(data, None, final := snapshot.new_state(data))
    stepper, total, sums = _Stepper(snapshot, cost), 0.0, np.zeros(len(wiring.trained[0]))
    for first, length in data.extents().tolist():
        value, part = _sequence(stepper, data, range(first, first + length), cost)
        total, sums = total + value, sums + part
    vector = np.bincount(wiring.trained[1], sums, len(wiring.free_edges))
    return Gradient(total, vector, StateArray.of(final, wiring), wiring, None)


def _sequence(
    stepper: _Stepper, data: Data, rows: range, cost: str | Cost
) -> tuple[float, np.ndarray]:
    """One sequence's cost, and its derivative for each branch that has a free weight."""
    n, i = len(stepper.moving), stepper.targets
    u, s = np.eye(n), np.zeros((n, len(i)))
    total, (sums, terms, lost) = 0.0, np.zeros((3, len(i)))
    for row, (o, y, gains, s_bar) in zip(rows, stepper.run(data.x[rows])):
        d, mask = (a if a is None else a[row : row + 1] for a in (data.d, data.mask))
        value, (errors,) = score(cost, o, d, mask)
        back = errors @ gains[n:]
        direct, carried = derivative(y, (errors @ s_bar[n:])[i]), back @ u @ s
        total, sums = total + value, sums + direct + carried
        terms += abs(direct) + abs(carried)
        lost += np.finfo(float).eps * (abs(back) @ abs(u) @ abs(s))
        if not lost.max() <= _ROUNDING * terms.max():
            _refuse(data, row)
        if row == rows[-1]:
            break
        # The first step starts from nothing that a weight could change.
        u = gains[:n] @ u if row > rows[0] else u
        # Only the product U·S counts, so U is kept from underflow.
        sizes = abs(u).max(axis=0, initial=np.finfo(float).tiny)
        u, s = u / sizes, s * sizes[:, None]
        try:
            s += derivative(y, np.linalg.solve(u, s_bar[:n])[:, i])
        except np.linalg.LinAlgError:
            _refuse(data, row + 1)
    return total, sums


def _refuse(data: Data, row: int) -> NoReturn:
    raise NumericalError(
        f"the Green's function cannot be inverted accurately at {data.place(row)}, as the network "
        "has forgotten part of its first state: use shorter sequences, or rtrl or gradient"
    )


class _Stepper:
    """Runs a network one step at a time, with its backpropagation network for that step."""

    def __init__(self, snapshot: Snapshot, cost: str | Cost) -> None:
        wiring, edges = snapshot.wiring, snapshot.wiring.trained[0].tolist()
        self._step = Derived.of(snapshot, cost, _opened).snapshot(snapshot)
        number, self._held = self._step.wiring.node_numbers, len(wiring.delayed)
        ends = [wiring.targets[edge] for edge in edges]
        reached = reachable(set(ends), wiring.targets, wiring.outgoing)
        # The rest of the state, such as past inputs, has no derivative.
        self.moving = [k for k, node in enumerate(wiring.delayed) if node in reached]
        sums, self.targets = np.unique([number[node] for node in ends], return_inverse=True)
        self._errors = [number["past", wiring.delayed[k]] for k in self.moving] + sums.tolist()
        starts = [("first", e) if e in wiring.delays else wiring.sources[e] for e in edges]
        self._sources, self._source = np.unique([number[n] for n in starts], return_inverse=True)

    def run(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """For each step: the outputs, y for each branch, and s̄ at the last state and at the sums.

        s̄ has a row for a unit error at each node of the next state, and then at each output.
        """
        step, held, n = self._step, self._held, len(self.moving)
        ends, state = step.wiring.outputs, np.zeros(held)
        units = np.eye(len(ends))[[*self.moving, *range(held, len(ends))]]
        for t, inputs in enumerate(x):
            given = np.r_[inputs, state, t == 0]
            seen = step.observe(step.read(given[None]), [*ends, *self._sources.tolist()])
            probes = step.read(np.tile(given, (len(units), 1)), units, None, "given")
            value, vector, s_bar = step.backpropagate(probes, "given", "nodes", self._errors)
            if np.isnan(value):
                step.explain(probes, vector)
            state, o, y = seen[0, :held], seen[:, held : len(ends)], seen[0, len(ends) :]
            yield o, y[self._source], s_bar[:, :n], s_bar[:, n:]


def _opened(net: Network, wiring: Wiring) -> Network:
    """One step of a numbered network, without delays.

    Its inputs go on with the last state, and a signal that is 1 at the first step, where the state
    is 0. Its outputs begin with the next state.
    """
    outputs = net.outputs
    set_ports(net, "output", [])
    for node in wiring.delayed:
        net.add_input(("past", node))
        net.add_gain(node, ("next", node), 1.0, trainable=False)
        net.add_output(("next", node))
    net.add_input("first")
    for edge in wiring.delays:
        source, target = wiring.sources[edge], wiring.targets[edge]
        net.remove_edge(source, target)
        net.add_gain(("past", source), target, 1.0, trainable=False)
        net.add_gain("first", ("first", edge), 1.0, trainable=False)
        net.add_edge(("first", edge), target, weight=0.0, trainable=False, label=edge)
    for output in outputs:
        net.add_output(output)
    return net
