"""What the residuals of a fit say about the noise in its data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.fitting.records import stacks

_DOUBT = 1e-4  # the chance that white noise of one size is taken for another kind
_ORDER = 20  # lags; enough for a few resonances


class Noise(NamedTuple):
    """For each output, white noise of some deviation through the filter 1/denominator(z).

    It is the noise of errors that have been multiplied by √mask.
    """

    deviations: np.ndarray
    denominators: list[np.ndarray]
    spreads: np.ndarray  # the deviations after the filters

    @staticmethod
    def white(deviation: float, outputs: int) -> Noise:
        return Noise(
            np.full(outputs, deviation), [np.ones(1)] * outputs, np.full(outputs, deviation)
        )

    @staticmethod
    def of(data: Data, residuals: np.ndarray, freedom: int) -> Noise:
        """White and of one size, unless the residuals clearly show otherwise."""
        from scipy.special import chdtri

        counted = np.ones(residuals.shape, bool) if data.mask is None else data.mask > 0
        counts, squares = counted.sum(axis=0), (residuals**2).sum(axis=0)
        pooled, present = squares.sum() / freedom, counts > 0
        variances = np.full(len(counts), pooled)
        if present.sum() > 1 and pooled:  # Bartlett's test of equal variances
            shares = counts[present] * freedom / counts.sum()
            own = squares[present] / shares
            with np.errstate(divide="ignore"):
                if shares @ np.log(pooled / own) > chdtri(present.sum() - 1, _DOUBT):
                    variances[present] = own
        filters = [_filter(data, residuals[:, k], counted[:, k]) for k in range(len(counts))]
        left = np.array([share for _, share in filters])
        return Noise(np.sqrt(variances * left), [a for a, _ in filters], np.sqrt(variances))

    @property
    def coloured(self) -> bool:
        return any(len(denominator) > 1 for denominator in self.denominators)

    def through(self, data: Data, effects: np.ndarray) -> np.ndarray:
        """From how each error moves some estimates, how a unit of each white sample does.

        Both are (rows, outputs, estimates). The filters are transposed, so they run backward.
        """
        effects = effects * self.deviations[:, None]
        if self.coloured:
            from scipy.signal import lfilter

            for k, denominator in enumerate(self.denominators):
                measured = _measured(data, k)
                column = effects[measured, k]
                for _, rows, stack in stacks(_only(data, measured), column[:, None]):
                    back = lfilter([1], denominator, stack[:, ::-1], axis=1)[:, ::-1]
                    column[rows] = back.reshape(-1, column.shape[1])
                effects[measured, k] = column
        return effects


def _measured(data: Data, output: int) -> np.ndarray:
    return np.ones(len(data.x), bool) if data.mask is None else data.mask[:, output] > 0


def _only(data: Any, measured: np.ndarray) -> Data:
    """The records' outline once the gaps are closed up."""
    lengths = np.add.reduceat(measured, data.extents()[:, 0], dtype=int)
    lengths = lengths[lengths > 0]
    spans = np.column_stack([np.cumsum(lengths) - lengths, lengths]).ravel()
    return Data(data.x[measured], len(lengths), lengths.max(initial=0), lengths.tolist(), spans)


def _filter(data: Data, residuals: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, float]:
    """An autoregression, and the share of the variance that it leaves.

    If a Box-Pierce test calls for one, it is Yule and Walker's with the best Schwarz criterion.
    """
    from scipy.linalg import solve_toeplitz
    from scipy.special import chdtri

    best, residuals = (np.ones(1), 1.0), residuals[measured]
    if not (data.steps > 1 and residuals.any()):
        return best
    outline = _only(data, measured)
    if not (order := min(_ORDER, outline.steps // 4)):
        return best
    record, count = np.repeat(np.arange(outline.count), outline.shape), len(residuals)
    pairs = [
        (residuals[k:] * residuals[:-k]) @ (record[k:] == record[:-k]) for k in range(1, order + 1)
    ]
    correlations = np.append(1, np.array(pairs) / (residuals @ residuals))
    tests = count * np.cumsum(correlations[1:] ** 2)
    if not (tests > chdtri(np.arange(1, order + 1), _DOUBT)).any():
        return best
    lowest = 0.0
    for k in range(1, order + 1):
        weights = solve_toeplitz(correlations[:k], correlations[1 : k + 1])
        left = 1 - weights @ correlations[1 : k + 1]
        if (score := count * np.log(left) + k * np.log(count)) < lowest:
            best, lowest = (np.append(1, -weights), left), score
    return best
