"""Input and output normalisation (section C1.2.5.4), done as a change of weight coordinates.

A gain from a signal with mean μ and spread σ is written v/σ, and its unit's bias takes up -vμ/σ.
The optimizer moves v as if the data were normalised, while the network keeps its graph and
takes raw data. The same holds for the gains into a linear output.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowgraph.data import Data
from flowgraph.patterns import chunks
from flowgraph.prepare import usable_spread
from flowgraph.snapshot import Snapshot
from flowgraph.training.problem import Problem
from flowgraph.wiring import Wiring, reachable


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
    alone = np.bincount(place)[place] == 1

    # What is known of a node's signal before training: it depends on no weight, or has a target.
    mean, spread, gain = np.zeros(len(wiring.nodes)), *np.ones((2, len(wiring.nodes)))
    moving = reachable(set(target.tolist()), wiring.targets, wiring.outgoing)
    fixed = sorted(set(source[~is_bias].tolist()) - moving)
    if fixed:
        mean[fixed], spread[fixed] = _moments(problem, _signals, fixed)
    target_spread, level = np.ones(len(wiring.outputs)), np.zeros(len(wiring.nodes))
    if problem.cost == "quadratic":
        for k, (middle, width) in enumerate(zip(*_moments(problem, _targets, None))):
            if (total := _linear_sum(wiring, wiring.outputs[k])) is not None:
                copies = _copies(wiring, total)
                mean[copies], spread[copies] = middle, width
                gain[total], level[total], target_spread[k] = width, middle, width

    bias_of = np.full(len(wiring.nodes), -1)
    own = is_bias & ~is_delay & alone
    bias_of[target[own]] = place[own]
    shifted = (bias_of[target] >= 0) & alone & ~is_bias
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


def _signals(snapshot: Snapshot, data: Data, nodes: list[int]) -> tuple[np.ndarray, Any]:
    return snapshot.observe(data, nodes), True


def _targets(snapshot: Snapshot, data: Data, _: None) -> tuple[Any, Any]:
    return data.d, True if data.mask is None else data.mask > 0


def _moments(
    problem: Problem, read: Callable[..., Any], nodes: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the spread of some columns.

    The spread is the standard deviation, raised for a column with rare large values, which
    would otherwise saturate the units.
    """

    def powers(centre: Any, highest: int) -> np.ndarray:
        sums: Any = sum(
            problem.patterns.map(_power_sums, problem.snapshot, read, nodes, centre, highest)
        )
        return sums[1:] / np.maximum(sums[0], 1)

    (mean,) = powers(0.0, 1)
    error, second, _, fourth = powers(mean, 4)
    deviation = np.sqrt(np.maximum(second - error**2, 0))
    tails = np.where(np.isfinite(fourth) & (deviation > abs(error)), fourth / 3, 0) ** 0.25
    return mean + error, usable_spread(np.maximum(deviation, tails), mean, problem.snapshot.dtype)


def _power_sums(
    snapshot: Snapshot, data: Data, read: Callable[..., Any], nodes: Any, centre: Any, highest: int
) -> Any:
    total: Any = 0
    for part in chunks(data, len(nodes or snapshot.wiring.outputs)):
        values, present = read(snapshot, part, nodes)
        power = np.ones(values.shape) * present
        values, sums = (values - centre) * power, [power.sum(axis=0)]
        for _ in range(highest):
            power *= values
            sums.append(power.sum(axis=0))
        total = total + np.array(sums)
    return total
