"""Input and output normalisation (section C1.2.5.4), done as a change of weight coordinates.

A gain from a signal with mean μ and spread σ is written v/σ, and its unit's bias takes up -vμ/σ.
The optimizer moves v as if the data were normalised, while the network keeps its graph and
takes raw data. The same holds for the gains into a linear output.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.graph.wiring import Wiring, reachable
from flowgraph.prepare import usable_spread
from flowgraph.running.patterns import chunks
from flowgraph.running.snapshot import Snapshot
from flowgraph.training.problem import Problem


@dataclass(frozen=True)
class Coordinates:
    """w = scale·v + offset, and then each `bias` loses its weights' share of the means."""

    scale: Any
    offset: Any
    mean: np.ndarray  # of each weight's source, or 0 if no bias can take it up
    bias: np.ndarray  # for each weight, the place of its unit's bias
    target_spread: np.ndarray  # for each output; 1 where it is not scaled
    input_mean: np.ndarray  # for each input; 0 unless biases take it up wherever it goes

    def weights(self, v: np.ndarray) -> np.ndarray:
        w = self.scale * v
        return w + self.offset - np.bincount(self.bias, w * self.mean, len(w))

    def position(self, w: np.ndarray) -> np.ndarray:
        return (w - self.offset + np.bincount(self.bias, w * self.mean, len(w))) / self.scale

    def gradient(self, g: np.ndarray) -> np.ndarray:
        return self.scale * (g - self.mean * g[self.bias])


def fit_coordinates(problem: Problem) -> Coordinates:
    wiring, count = problem.snapshot.wiring, len(problem.biases)
    sources, targets = np.array(wiring.sources, int), np.array(wiring.targets, int)
    edges, place = wiring.trained
    source, target = sources[edges], targets[edges]
    is_bias, is_delay = problem.biases[place], np.isin(edges, [*wiring.delays])

    # What is known of a node's signal before training: it depends on no weight, or has a target.
    mean, spread, gain = np.zeros(len(wiring.nodes)), *np.ones((2, len(wiring.nodes)))
    moving = reachable(set(target.tolist()), wiring.targets, wiring.outgoing)
    fixed = sorted(set(source[~is_bias].tolist()) - moving)
    if fixed:
        mean[fixed], spread[fixed] = _moments(problem, fixed)
    target_spread, level = np.ones(len(wiring.outputs)), np.zeros(len(wiring.nodes))
    if problem.cost == "quadratic":
        for k, (middle, width) in enumerate(zip(*_moments(problem, None))):
            if (total := _linear_sum(wiring, wiring.outputs[k])) is not None:
                copies = _copies(wiring, total)
                mean[copies], spread[copies] = middle, width
                gain[total], level[total], target_spread[k] = width, middle, width

    bias_of, own, shifted = unit_biases(problem)
    own, shifted = own[place], shifted[place]
    size = np.where(shifted, spread[source], np.hypot(spread[source], mean[source]))
    reach = np.where(bias_of[target] >= 0, gain[target], np.hypot(gain[target], level[target]))
    scale = np.where(is_delay, spread[target], reach / np.where(is_bias, 1.0, size))

    offset, means, bias = np.zeros(count), np.zeros(count), np.zeros(count, int)
    offset[place[own]] = level[target[own]]
    means[place[shifted]], bias[place[shifted]] = mean[source[shifted]], bias_of[target[shifted]]
    pooled = np.exp(np.bincount(place, np.log(scale)) / np.bincount(place))
    taken = set(edges[shifted].tolist())
    input_mean = [
        mean[node]
        * (
            taken.issuperset(wiring.outgoing[node])
            and not wiring.incoming[node]
            and node not in wiring.outputs
        )
        for node in wiring.inputs
    ]
    return Coordinates(pooled, offset, means, bias, target_spread, np.array(input_mean))


def unit_biases(problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where a bias can take up the mean of what a gain passes on. Neither may be tied.

    For each node, the place of its bias or -1. Then for each free weight, whether it is such a
    bias, and whether it is such a gain.
    """
    wiring = problem.snapshot.wiring
    targets = np.array(wiring.targets, int)[wiring.free_edges]
    alone = np.bincount(wiring.trained[1]) == 1
    own = alone & problem.biases & ~np.isin(wiring.free_edges, [*wiring.delays])
    bias_of = np.full(len(wiring.nodes), -1)
    bias_of[targets[own]] = np.flatnonzero(own)
    return bias_of, own, alone & ~problem.biases & (bias_of[targets] >= 0)


def _linear_sum(wiring: Wiring, node: int) -> int | None:
    """The sum that an output equals, if it is one."""
    edges = wiring.incoming[node]
    if len(edges) == 1 and edges[0] in wiring.functions:
        identity = wiring.functions[edges[0]].name == "identity"
        return wiring.sources[edges[0]] if identity else None
    return node if (wiring.free[edges] >= 0).any() else None


def _copies(wiring: Wiring, node: int) -> list[int]:
    """A node, and those that only repeat it, now or later."""
    nodes = [node]
    for source in nodes:
        for edge in wiring.outgoing[source]:
            plain = (
                edge in wiring.delays
                or getattr(wiring.functions.get(edge), "name", "") == "identity"
            )
            if (
                plain
                and wiring.incoming[wiring.targets[edge]] == [edge]
                and wiring.targets[edge] != node
            ):
                nodes.append(wiring.targets[edge])
    return nodes


def _moments(problem: Problem, nodes: list[int] | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the spread of some nodes' signals, or with None of the targets.

    The spread is the standard deviation, raised for a column with rare large values, which
    would otherwise saturate the units.
    """
    (mean,) = mean_powers(problem, nodes, 1)
    error, second, _, fourth = mean_powers(problem, nodes, 4, mean)
    deviation = np.sqrt(np.maximum(second - error**2, 0))
    tails = np.where(np.isfinite(fourth) & (deviation > abs(error)), fourth / 3, 0) ** 0.25
    return mean + error, usable_spread(np.maximum(deviation, tails), mean, problem.snapshot.dtype)


def mean_powers(
    problem: Problem, nodes: list[int] | None, highest: int, centre: Any = 0.0
) -> np.ndarray:
    """The means of (y - centre)¹ to (y - centre)^highest at some nodes, or of the targets."""
    sums: Any = sum(problem.patterns.map(_power_sums, problem.snapshot, nodes, highest, centre))
    return sums[1:] / np.maximum(sums[0], 1)


def _power_sums(snapshot: Snapshot, data: Data, nodes: Any, highest: int, centre: Any) -> Any:
    total: Any = 0
    for part in chunks(data, len(nodes or snapshot.wiring.outputs)):
        values: Any = part.d if nodes is None else snapshot.observe(part, nodes)
        present = part.mask > 0 if nodes is None and part.mask is not None else True
        power = np.ones(values.shape) * present
        values, sums = (values - centre) * power, [power.sum(axis=0)]
        for _ in range(highest):
            power *= values
            sums.append(power.sum(axis=0))
        total = total + np.array(sums)
    return total
