"""What the residuals of a fit say about the noise in its data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.fitting.records import per_row, stacks

_DOUBT = 1e-4  # the chance that white noise of one size is taken for another kind
_FLAT = 1e-12  # an axis this short, among columns of unit length, is rounding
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
    def of(data: Data, residuals: np.ndarray, inverse: np.ndarray, freedom: int) -> Noise:
        """White and of one size, unless the residuals clearly show otherwise.

        Fitted starts leave even white noise smaller and correlated. Their `inverse` says how.
        """
        from scipy.special import chdtri

        counted = np.ones(residuals.shape, bool) if data.mask is None else data.mask > 0
        absorbed = _absorbed(data, inverse) if inverse.size else np.empty((*residuals.shape, 0))
        counts = counted.sum(axis=0) - (absorbed**2).sum(axis=(0, 2))
        squares = (residuals**2).sum(axis=0)
        pooled, present = squares.sum() / freedom, counts > 0.5
        variances = np.full(len(counts), pooled)
        if present.sum() > 1 and pooled:  # Bartlett's test of equal variances
            shares = counts[present] * freedom / counts.sum()
            own = squares[present] / shares
            with np.errstate(divide="ignore"):
                if shares @ np.log(pooled / own) > chdtri(present.sum() - 1, _DOUBT):
                    variances[present] = own
        errors = np.dstack([residuals, absorbed * np.sqrt(variances)[:, None]])
        filters = [_filter(data, errors[:, k], counted[:, k]) for k in range(len(counts))]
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
        if self.coloured and effects.size:
            from scipy.signal import lfilter

            for k, denominator in enumerate(self.denominators):
                if len(denominator) == 1:
                    continue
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


def _filter(data: Data, errors: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, float]:
    """An autoregression, and the share of the variance that it leaves.

    The errors are the residuals, and then columns for what the starts have absorbed. If a
    portmanteau test calls for a filter, it is Yule and Walker's with the best Schwarz criterion.
    """
    from scipy.linalg import solve_toeplitz
    from scipy.special import chdtri

    best, errors = (np.ones(1), 1.0), errors[measured]
    if not (data.steps > 1 and errors.any()):
        return best
    outline = _only(data, measured)
    record, count = per_row(outline, np.arange(outline.count)), len(errors)
    lags, sums, scores = np.arange(1, min(_ORDER, outline.steps // 4) + 1), [], []
    for k in lags:
        pairs = np.einsum("re,re->r", errors[k:], errors[:-k]) * (record[k:] == record[:-k])
        sums.append(pairs.sum())
        scores.append(sums[-1] ** 2 / (pairs @ pairs or 1))  # so that the noise's size may vary
    if not (np.cumsum(scores) > chdtri(lags, _DOUBT)).any():
        return best
    correlations, lowest = np.append(1, sums / np.vdot(errors, errors)), 0.0
    for k in lags:
        weights = solve_toeplitz(correlations[:k], correlations[1 : k + 1])
        left = 1 - weights @ correlations[1 : k + 1]
        if (score := count * np.log(left) + k * np.log(count)) < lowest:
            best, lowest = (np.append(1, -weights), left), score
    return best


def _absorbed(data: Data, inverse: np.ndarray) -> np.ndarray:
    """For each record, an orthonormal basis of the errors that its fitted start takes up."""
    basis = np.empty_like(inverse)
    for _, rows, stack in stacks(data, inverse):
        lengths = np.linalg.norm(stack, axis=1, keepdims=True)
        axes, sizes, _ = np.linalg.svd(stack / np.where(lengths > 0, lengths, 1), False)
        kept = np.zeros_like(stack)
        kept[:, :, : sizes.shape[1]] = axes * (sizes > _FLAT)[:, None]
        basis[rows] = kept.reshape(basis[rows].shape)
    return basis
