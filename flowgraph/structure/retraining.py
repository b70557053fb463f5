"""Training between cuts, with the weight decay that the network had before them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flowgraph.branches import Edge
from flowgraph.errors import NetworkError, NotFoundError
from flowgraph.graph.links import place_of
from flowgraph.history import Progress, uninterrupted
from flowgraph.network import Network
from flowgraph.penalties import Decay, Penalty
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot
from flowgraph.stopping import SlowProgress
from flowgraph.training.automatic import Continued
from flowgraph.training.baseline import beats, unexplained
from flowgraph.training.coordinates import fit_coordinates
from flowgraph.training.decorrelation import Decorrelated
from flowgraph.training.loop import train
from flowgraph.training.problem import Problem, read_sets
from flowgraph.training.roles import anonymous
from flowgraph.training.rules import Robust
from flowgraph.training.run import with_prompt_loops

_LOOK = 10  # epochs between two looks at the cost that a cut is judged by
_SETTLED = SlowProgress(3e-3, _LOOK)


def measured_decay(problem: Problem) -> dict[Edge, float]:
    """The decay that keeps a trained network's weights from growing, by branch.

    At a minimum of E + λ·Σv², v·∂E/∂v = -2λ·Σv². So λ can be read off the gradient, however the
    network was trained. As in `Automatic`, v are the anonymous weights for normalised data.
    """
    wiring, weights = problem.snapshot.wiring, problem.snapshot.weights
    coordinates = fit_coordinates(problem)
    unnamed = anonymous(problem)
    v = coordinates.position(weights) * (unnamed & ~problem.biases)
    pull = -coordinates.gradient(problem.evaluate(weights).gradient) @ v
    # A bias gets the room that it needs to take up its unit's means, and no more. Where inputs
    # are redundant, that favours the solutions which can do without it.
    room = coordinates.scale**2 + coordinates.offset**2
    room += np.bincount(coordinates.bias, (coordinates.scale * coordinates.mean) ** 2, len(room))
    strengths = unnamed * max(pull, 0) / (2 * (v @ v) or 1) / room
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
        if isinstance(penalty, Penalty):
            penalty = _for_survivors(penalty, "strength", snapshot)
        if self.decay:
            edges = map(snapshot.wiring.edge, snapshot.wiring.free_edges)
            penalty = Decay(each=np.array([self.decay.get(edge, 0.0) for edge in edges]))
        # Data is read for one wiring, and a cut changes that.
        training = self.x, self.d, self.mask
        patterns, held = read_sets(snapshot, training, self.validation, self.cost)
        # A cut that leaves a loop barely stable is a last resort, as retraining would crawl.
        return with_prompt_loops(
            Problem(snapshot.in_training(), patterns, self.cost, penalty, held), snapshot.weights
        )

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
            if self.decay and limit is not None:
                hopeless = [_Hopeless(problem, limit, epochs or 0)] if limit < math.inf else []
                options["stop"] = [_SETTLED, *hopeless]
            options |= self.options
            if limit is not None:
                optimizer = options.get("optimizer") or Continued()
                options["optimizer"] = _for_survivors(optimizer, "step", problem.snapshot)
            uninterrupted(train(net, self.x, self.d, **options))


def _for_survivors(holder: Any, setting: str, snapshot: Snapshot) -> Any:
    """A penalty or an optimizer, less the entries of a setting that are for links since cut."""
    if isinstance(holder, Robust):
        return replace(holder, optimizer=_for_survivors(holder.optimizer, setting, snapshot))
    if isinstance(holder, Decorrelated):
        return replace(holder, rule=_for_survivors(holder.rule, setting, snapshot))
    if not isinstance(given := getattr(holder, setting, None), Mapping):
        return holder
    kept = dict(given)
    for key in given.keys() - {...}:
        try:
            place_of(snapshot.wiring, key)
        except NotFoundError:
            del kept[key]
    return replace(holder, **{setting: kept})


def likely_cost(net: Network, x: Any, d: Any, mask: Any) -> str:
    """The built-in cost that a network fits the data under, or else "quadratic".

    If it beats a constant under several, it is the one whose minimum the biases are nearest to.
    """
    slopes = {}
    for cost in "quadratic", "logistic", "softmax":
        try:
            problem = Retraining(x, d, cost, mask, None, None, {}).problem(net)
            point = problem.evaluate(problem.snapshot.weights)
        except (NetworkError, ValueError):  # the outputs or the targets rule that cost out
            continue
        if beats(unexplained(problem, point.weights), 1.0):
            slope = point.gradient[problem.biases] if problem.biases.any() else point.gradient
            slopes[cost] = slope @ slope / (point.cost or 1)
    return min(slopes, key=slopes.__getitem__, default="quadratic")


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
