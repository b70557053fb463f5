"""A linear network as the matrices that control engineers work with."""

from __future__ import annotations

from typing import Any

from flowgraph.analysis.linear import Equations, one_step
from flowgraph.analysis.transfer import single
from flowgraph.errors import NetworkError
from flowgraph.network import Network

MAX_ENTRIES = 100_000_000
"""The most numbers in the four matrices, which are dense."""


def state_space(net: Network) -> Any:
    """A linear network as a `scipy.signal.dlti`: s[t+1] = A·s[t] + B·x[t], o[t] = C·s[t] + D·x[t].

    The state is that of `forward`, with a number for each node that is delayed. The sample time
    is the network's, if it was made with one, and otherwise True, which is scipy's sign for none.
    For python-control, write `control.ss(s.A, s.B, s.C, s.D, s.dt)`.

    Examples
    --------
    >>> import flowgraph as fg
    >>> system = state_space(fg.filters.direct_form([0, 0.5], [1, -0.8]))
    >>> system.A, system.C
    (array([[0.8]]), array([[0.5]]))
    """
    from scipy.signal import dlti

    equations = Equations.of(net)
    equations.require_numbers()
    wiring, order = equations.wiring, len(equations.wiring.delayed)
    if (order + len(wiring.outputs)) * (len(wiring.delays) + len(wiring.inputs)) > MAX_ENTRIES:
        raise NetworkError(
            f"the matrices for {order:,} delayed nodes are over the limit of {MAX_ENTRIES:,} "
            "numbers: use transfer, which stays sparse"
        )
    (step,) = one_step(single(equations), range(len(wiring.sources)))
    times = {net.graph.get("dt"), *(dt for _, dt in net.nodes.data("dt"))} - {None}
    if len(times) > 1:
        raise NetworkError(f"the network's nodes have the sample times {sorted(times)}: use one")
    top, bottom = step[:order], step[order:]
    matrices = top[:, :order], top[:, order:], bottom[:, :order], bottom[:, order:]
    return dlti(*matrices, dt=times.pop() if times else True)
