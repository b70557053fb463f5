"""Cascade-correlation (section C1.2.6.3): grow a network one hidden unit at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.data.arrays import Data
from flowgraph.history import INTERRUPTED, Record, uninterrupted
from flowgraph.network import Network
from flowgraph.nonlinearities import Nonlinearity, nonlinearity
from flowgraph.penalties import Exponential
from flowgraph.program import compile
from flowgraph.running.costs import Cost, curvature_diagonal
from flowgraph.running.snapshot import score
from flowgraph.stopping import SlowProgress
from flowgraph.structure.candidates import best_candidate, layer
from flowgraph.structure.task import Task
from flowgraph.support.ranges import COUNT, WHOLE, check
from flowgraph.training.loop import train
from flowgraph.training.marquardt import LevenbergMarquardt
from flowgraph.training.second_order import LBFGS

_PATIENCE = 4  # units in a row that do not help
_SLIGHT = 1e-3  # a unit that gains less than this share of the cost has not helped
_LEAD, _CONTROLS = 0.13, 3  # a lead over noise that is twice its scatter, in so many controls
_MARGIN = 0.4  # the largest error in a probability that counts as right, as in Fahlman's runs


def cascade_correlation(
    x: ArrayLike,
    d: ArrayLike,
    *,
    cost: str | Cost | None = None,
    mask: ArrayLike | None = None,
    validation: Sequence[Any] | None = None,
    hidden: int = 50,
    candidates: int = 32,
    function: str | Nonlinearity = "tanh",
    seed: int = 0,
) -> Record:
    """Grow a feedforward network for the data, after Fahlman and Lebiere (1990).

    At first the inputs feed the outputs directly. Then, in turn, a pool of candidate units is
    trained to correlate with the errors, the best one is installed, and the output weights are
    trained again. Each unit receives from the inputs and from all earlier units.

    Growth ends when the training set is fitted, or when four units in a row have not helped. With
    `validation`, the stage that did best on it is kept. Without, only units that lower the cost by
    more than fitting noise would are kept. Ctrl-C returns the best stage so far.

    Parameters
    ----------
    x, d, mask, validation
        As for `train`. The data need no scaling. Data frames lend their columns' names.
    cost : str or Cost, optional
        By default "softmax" for one-hot targets, "logistic" for other targets that take only two
        values, and "quadratic" for the rest. The outputs are always on the scale of the targets.
    hidden : int
        The most hidden units.
    candidates : int
        The size of the pool.
    function : str or Nonlinearity
        Of the hidden units.
    seed : int
        For the candidates' starting weights.

    Returns
    -------
    Record
        Its `network` takes raw inputs, and all its weights are free for further training.

    Examples
    --------
    >>> import flowgraph as fg
    >>> x = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> grown = cascade_correlation(x, [0, 1, 1, 0])
    >>> grown.hidden, fg.forward(grown.network, x).outputs.round().ravel().tolist()
    ([0, 1], [0.0, 1.0, 1.0, 0.0])
    """
    check("hidden", hidden, WHOLE)
    check("candidates", candidates, COUNT)
    check("seed", seed, WHOLE)
    nonlinearity(function)
    task, rng = Task.of(x, d, mask, validation, cost), np.random.default_rng(seed)
    record, scores = Record(Network()), list[float]()
    best = _Stage(task, task.sets, [], np.zeros((1 + len(task.inputs), len(task.outputs))))
    growth = partial(_growth, candidates=candidates, function=function, rng=rng)
    # Hard classes, such as two spirals, pay for their first units only in the end.
    hopeful = task.two_valued and validation is None
    try:
        for count, stage in enumerate(growth(best)):
            costs, fitted = stage.costs(), stage.fitted()
            scores.append(costs[1] if validation is not None else stage.merit())
            record.add(stage.size, count, *costs)
            if not count or scores[-1] < scores[record.kept]:
                best, record.kept = stage, count
            last_help = np.argmin(record.cost * (1 + _SLIGHT * np.arange(count + 1)))
            stalled = count - (last_help if hopeful else record.kept) >= _PATIENCE
            if fitted or stalled or count >= hidden:
                break
        if (
            hopeful
            and best is not stage
            and (fitted or not stalled)
            and _is_real(stage, best, growth, rng)
        ):
            best, record.kept = stage, count
        if fitted and best is stage:
            record.reason = "the training set is fitted"
        else:
            record.reason = "more units did not help" if fitted or stalled else "the units ran out"
    except KeyboardInterrupt:
        if not record.size:
            raise
        record.reason = INTERRUPTED
    record.network = task.network(best.hidden, best.weights, function)
    return record


def _growth(
    stage: _Stage, candidates: int, function: str | Nonlinearity, rng: np.random.Generator
) -> Iterator[_Stage]:
    """A stage once trained, and then ever larger ones."""
    while True:
        yield (stage := stage.trained())
        stage = stage.with_unit(candidates, function, rng)


def _is_real(
    large: _Stage, small: _Stage, growth: Callable[..., Iterator[_Stage]], rng: np.random.Generator
) -> bool:
    """Whether the units that `large` adds to `small` have found more than noise.

    As a control, draw classes by the small stage's probabilities, so that all it misses is noise.
    The units must have removed clearly more of the cost than as many remove of that.
    """
    if small.task.exhaustive:
        return True
    left, added = large.costs()[0] / small.costs()[0], len(large.hidden) - len(small.hidden)
    leads: list[float] = []
    while len(leads) < _CONTROLS and (not leads or _LEAD / 3 < np.mean(leads) < 2 * _LEAD):
        control = replace(small, sets=[replace(small.sets[0], d=small.drawn(rng))])
        costs = [stage.costs()[0] for stage in islice(growth(control), 1 + added)]
        leads.append(costs[-1] / costs[0] - left)
    return bool(np.mean(leads) > _LEAD)


@dataclass(frozen=True)
class _Stage:
    """A cascade. Its units no longer change, so their signals are kept as columns of the data."""

    task: Task
    sets: list[Data]
    hidden: list[np.ndarray]  # each unit's bias and gains
    weights: np.ndarray  # of the outputs, as for `layer`

    @property
    def size(self) -> int:
        return self.weights.size + sum(map(len, self.hidden))

    def outputs(self, data: Data) -> np.ndarray:
        return compile(layer(self.weights)).forward(data.x).outputs

    def drawn(self, rng: np.random.Generator) -> np.ndarray:
        """Targets of the two values, drawn with the probabilities that this stage gives them."""
        o, d = self.outputs(self.sets[0]), np.asarray(self.sets[0].d)
        if self.task.cost == "softmax":
            return np.eye(o.shape[1])[(o + rng.gumbel(size=o.shape)).argmax(axis=1)]
        low, high = d.min(axis=0), d.max(axis=0)
        if self.task.classifies:
            return np.where(o > rng.logistic(size=o.shape), high, low)
        return np.where(o > rng.uniform(low, high, o.shape), high, low)

    def trained(self) -> _Stage:
        data, cost, program = self.sets[0], self.task.cost, compile(layer(self.weights))
        newton = cost == "quadratic" and self.weights.size <= 300
        history = train(
            program,
            data.x,
            np.asarray(data.d),
            cost=cost,
            mask=data.mask,
            optimizer=LevenbergMarquardt(1e-8) if newton else LBFGS(),
            # Without decay, classes that can be told apart would need infinite weights.
            penalty=Exponential(1e-2) if self.task.classifies else None,
            stop=SlowProgress(1e-4, 1 if newton else 5),
            epochs=200,
            progress=False,
        )
        uninterrupted(history)
        return replace(self, weights=program.weights.reshape(self.weights.shape))

    def with_unit(
        self, candidates: int, function: str | Nonlinearity, rng: np.random.Generator
    ) -> _Stage:
        data, cost = self.sets[0], self.task.cost
        o = self.outputs(data)
        errors = score(cost, o, data.d, data.mask)[1]
        own = np.maximum(curvature_diagonal(cost, o, data.d, data.mask), 0).mean(axis=1)
        # A pattern that is confidently wrong has no curvature, and would outweigh all others.
        share = np.ones(len(o)) if data.mask is None else data.mask.mean(axis=1)
        own = own + share * (own.mean() / share.mean() or 1)
        gains = best_candidate(data.x, errors, own, candidates, function, rng)
        unit = compile(layer(gains[:, None], function))
        sets = [replace(s, x=np.hstack([s.x, unit.forward(s.x).outputs])) for s in self.sets]
        weights = np.vstack([self.weights, np.zeros(o.shape[1])])
        return _Stage(self.task, sets, [*self.hidden, gains], weights)

    def costs(self) -> list[float]:
        return [self.task.cost_of(self.outputs(data), data) for data in self.sets]

    def merit(self) -> float:
        """What to minimise without a validation set: Schwarz's criterion, for a likelihood."""
        data = self.sets[0]
        cost = score(self.task.cost, self.outputs(data), data.d, data.mask)[0]
        if isinstance(self.task.cost, Cost) or self.task.exhaustive:
            return cost + _SLIGHT * abs(cost) * len(self.hidden)
        if self.task.classifies:
            return 2 * cost + self.size * math.log(data.count)
        count = (
            len(data.x) * len(self.task.outputs)
            if data.mask is None
            else np.count_nonzero(data.mask)
        )
        if self.size > count and len(self.hidden) > 1:
            return math.inf  # enough weights to fit any noise
        return count * math.log(max(cost, 1e-300)) + self.size * math.log(count)

    def fitted(self) -> bool:
        data, cost = self.sets[0], self.task.cost
        o = self.outputs(data)
        if isinstance(cost, Cost):
            return False
        given = None if data.mask is None else np.sign(data.mask)
        errors = score(cost, o, data.d, given)[1]
        if self.task.classifies:
            return self.task.two_valued and bool(abs(errors).max() < _MARGIN)
        return bool(np.mean((errors / 2) ** 2) < 1e-6)
