"""Training between cuts, with the weight decay that the network had before them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flowgraph.branches import Edge
from flowgraph.history import Progress, uninterrupted
from flowgraph.network import Network
from flowgraph.penalties import Exponential, Penalty
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot
from flowgraph.stopping import SlowProgress
from flowgraph.training.coordinates import fit_coordinates
from flowgraph.training.loop import hurried, train
from flowgraph.training.problem import Problem, read_sets

_LOOK = 10  # epochs between two looks at the cost that a cut is judged by
_SETTLED = SlowProgress(3e-3, _LOOK)


@dataclass(frozen=True)
class _Decay(Exponential):
    """Exponential decay with a strength for each free weight."""

    each: Any = None

    def strengths(self, biases: np.ndarray) -> np.ndarray:
        return self.each


def measured_decay(problem: Problem) -> dict[Edge, float]:
    """The decay that keeps a trained network's weights from growing, by branch.

    At a minimum of E + λ·Σv², v·∂E/∂v = -2λ·Σv². So λ can be read off the gradient, however the
    network was trained. As in `Automatic`, v are the weights for normalised data.
    """
    wiring, weights = problem.snapshot.wiring, problem.snapshot.weights
    coordinates = fit_coordinates(problem)
    v = coordinates.position(weights) * ~problem.biases
    pull = -coordinates.gradient(problem.evaluate(weights).gradient) @ v
    # A bias gets the room that it needs to take up its unit's means, and no more. Where inputs
    # are redundant, that favours the solutions which can do without it.
    room = coordinates.scale**2 + coordinates.offset**2
    room += np.bincount(coordinates.bias, (coordinates.scale * coordinates.mean) ** 2, len(room))
    strengths = max(pull, 0) / (2 * (v @ v) or 1) / room
    return {wiring.edge(e): strengths[place] for e, place in enumerate(wiring.free) if place >= 0}


@dataclass(frozen=True)
class Retraining:
    """`train`'s arguments, for one network after another."""

    x: Any
    d: Any
    cost: str | Cost
    mask: Any
    validation: Any
    penalty: Penalty | None
    options: dict[str, Any]
    decay: dict[Edge, float] = field(default_factory=dict)

    @property
    def cost_name(self) -> str:
        return self.cost if isinstance(self.cost, str) else "custom"

    def problem(self, net: Network) -> Problem:
        snapshot, penalty = Snapshot.of(net), self.penalty
        if self.decay:
            edges = map(snapshot.wiring.edge, snapshot.wiring.free_edges)
            penalty = _Decay(1.0, np.array([self.decay.get(edge, 0.0) for edge in edges]))
        # Data is read for one wiring, and a cut changes that.
        training = self.x, self.d, self.mask
        patterns, held = read_sets(snapshot, training, self.validation, self.cost)
        # A cut that leaves a loop barely stable is a last resort, as retraining would crawl.
        return hurried(Problem(snapshot, patterns, self.cost, penalty, held), snapshot.weights)

    def keeping_decay(self, net: Network) -> Retraining:
        """Only the default optimizer adds decay unasked, and only in batch mode."""
        if self.penalty or any(
            map(self.options.get, ["optimizer", "batch_size", "window", "rtrl"])
        ):
            return self
        return replace(self, decay=measured_decay(self.problem(net)))

    def train(self, net: Network, epochs: int | None, limit: float | None = None) -> None:
        """After a cut there is a `limit`, and the default optimizer stops once it gains little."""
        problem = self.problem(net)
        if len(problem.biases):
            options: dict[str, Any] = {"cost": self.cost, "mask": self.mask, "epochs": epochs}
            options |= {"penalty": problem.penalty, "validation": self.validation}
            if self.decay and epochs and limit is not None:
                hopeless = [_Hopeless(problem, limit, epochs)] if limit < math.inf else []
                options["stop"] = [_SETTLED, *hopeless]
            uninterrupted(train(net, self.x, self.d, **options | self.options))
        if epochs != 0:
            net.graph["trained"] = self.cost_name


@dataclass
class _Hopeless:
    """Stop if the cost would stay over `limit` even by falling at its latest rate to the end."""

    problem: Problem
    limit: float
    epochs: int
    last: float = math.inf

    def __call__(self, progress: Progress) -> bool:
        if progress.epoch % _LOOK:
            return False
        judge = self.problem.on(self.problem.validation or self.problem.patterns)
        cost = judge.evaluate(progress.weights, False).cost
        fall, self.last = abs(self.last - cost), cost
        return cost - fall * (self.epochs - progress.epoch) / _LOOK > self.limit
