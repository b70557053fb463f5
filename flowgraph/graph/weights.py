"""Vectors of free weights: read, drawn at random, or given by the user and checked."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.graph.wiring import Gains, Wiring


def free_weights(wiring: Wiring, gains: Gains) -> np.ndarray:
    """Read-only, since writing into the result would change nothing."""
    values = gains.constant[wiring.free_edges]
    values.flags.writeable = False
    return values


def random_weights(wiring: Wiring, seed: Any, scale: float = 1.0) -> np.ndarray:
    targets = np.array(wiring.targets, int)
    limit = scale / np.sqrt(np.bincount(targets)[targets[wiring.free_edges]])
    return limit * np.random.default_rng(seed).uniform(-1, 1, len(limit))


def checked_weights(values: ArrayLike, count: int) -> np.ndarray:
    vector = np.asarray(values, float)
    if vector.shape != (count,):
        raise ValueError(f"the network has {count} free weights, but got shape {vector.shape}")
    if np.count_nonzero(np.isfinite(vector)) < count:
        place = np.argmin(np.isfinite(vector))
        raise ValueError(f"weight {place} is {vector[place]}: weights must be finite")
    return vector
