"""A pool of candidate units, trained side by side to correlate with a network's errors."""

from __future__ import annotations

import numpy as np

from flowgraph.branches import BIAS
from flowgraph.history import uninterrupted
from flowgraph.network import Network
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.penalties import Exponential
from flowgraph.program import compile
from flowgraph.running.costs import Cost
from flowgraph.training.loop import train
from flowgraph.training.rules import Adam

_EPOCHS, _STEP, _DECAY = 150, 0.2, 1e-4
_RIDGE = 1e-2  # added to a candidate's variance, so that a faint signal does not score well
_MAX_PATTERNS = 4000


def layer(weights: np.ndarray, function: str | Nonlinearity = "identity") -> Network:
    """A unit for each column of `weights`, whose first row is the biases.

    The network's free weights are the same numbers, row by row.
    """
    net, units = Network(), range(weights.shape[1])
    sources = [BIAS, *(("feature", k) for k in range(1, len(weights)))]
    net.add_nodes_from(sources)
    for source, row in zip(sources, weights.tolist()):
        net.add_weighted_edges_from((source, (unit, "sum"), row[unit]) for unit in units)
    for source in sources[1:]:
        net.add_input(source)
    for unit in units:
        net.add_nonlinear((unit, "sum"), unit, function)
        net.add_output(unit)
    return net


class Correlation:
    """For each candidate, its squared correlation with the errors, summed over the outputs.

    Only the part of a candidate that the present features cannot reproduce counts, and patterns
    count by the curvature of the cost. So the score is the share of the cost that a Newton step
    on the output weights would remove, if the candidate were installed.
    """

    def __init__(self, features: np.ndarray, errors: np.ndarray, curvature: np.ndarray) -> None:
        self._root = np.sqrt(curvature / curvature.sum())[:, None]
        known = self._root * np.column_stack([np.ones(len(features)), features])
        axes, sizes, _ = np.linalg.svd(known, full_matrices=False)
        self._known = np.ascontiguousarray(axes[:, sizes > 1e-6 * sizes[0]])
        errors = self._new_part(errors / np.where(self._root > 0, self._root, 1))
        self._errors = errors / (np.linalg.norm(errors) or 1)
        self._last: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def _new_part(self, columns: np.ndarray) -> np.ndarray:
        return columns - self._known @ (self._known.T @ columns)

    def __call__(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the derivative of their sum for each output."""
        if self._last is None or self._last[0] is not outputs:
            new = self._new_part(self._root * outputs)
            covariance = self._errors.T @ new
            gains = covariance / (np.einsum("pc,pc->c", new, new) + _RIDGE)
            slope = self._errors @ gains - new * (gains * gains).sum(axis=0)
            self._last = outputs, (covariance * gains).sum(axis=0), 2 * self._root * slope
        return self._last[1:]


def best_candidate(
    features: np.ndarray,
    errors: np.ndarray,
    curvature: np.ndarray,
    count: int,
    function: str | Nonlinearity,
    rng: np.random.Generator,
) -> np.ndarray:
    """Train `count` candidates as one network, and return the best one's bias and gains."""
    rows = rng.permutation(np.flatnonzero(curvature))[: max(_MAX_PATTERNS, 40 * features.shape[1])]
    features, shape = features[rows], (1 + features.shape[1], count)
    score = Correlation(features, errors[rows], curvature[rows])
    pool = compile(layer(rng.normal(size=shape) * 2 / np.sqrt(shape[0]), function))
    history = train(
        pool,
        features,
        np.zeros((len(rows), count)),
        cost=Cost(lambda o, _: -score(o)[0].sum(), lambda o, _: -score(o)[1]),
        optimizer=Adam(_STEP, beta2=0.9),
        penalty=Exponential(_DECAY),
        epochs=_EPOCHS,
        progress=False,
    )
    uninterrupted(history)
    return pool.weights.reshape(shape)[:, score(pool.forward(features).outputs)[0].argmax()]
