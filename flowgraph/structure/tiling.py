"""The tiling algorithm (section C1.2.6.3): layers of units, each nearer to the answer."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.history import Record
from flowgraph.structure.threshold import Trainer, Unit, grow, is_on


def tiling(x: ArrayLike, d: ArrayLike, *, hidden: int = 1000, seed: int = 0) -> Record:
    """Grow layers of threshold units that fit binary patterns, after Mézard and Nadal (1989).

    A layer's first unit, its master, learns the targets as well as it can. More units join it until
    the layer tells apart all patterns with different targets. The next master then makes fewer
    errors, so any consistent set of patterns is fitted in the end.

    The arguments and the result are those of `upstart`, and a stage is a layer.

    Examples
    --------
    >>> grown = tiling([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> grown.hidden, grown.cost
    ([0, 2], [1.0, 0.0])
    """
    return grow(_layers, x, d, hidden, seed)


def _layers(bits: np.ndarray, wanted: np.ndarray, trainer: Trainer) -> Iterator[list[Unit]]:
    sources: list[Unit | int] = list(range(bits.shape[1]))
    hidden, master = list[Unit](), trainer(bits, wanted)
    while True:
        yield [Unit(sources, master), *hidden]
        weights, on = [master], is_on(master, bits)[:, None]
        if not (wrong := np.flatnonzero(on[:, 0] != wanted)).size:
            return
        while (mixed := _mixed_class(on, wanted)).any():
            weights.append(trainer(bits[mixed], wanted[mixed]))
            on = np.column_stack([on, is_on(weights[-1], bits)])
        units = [Unit(sources, one) for one in weights]
        hidden, sources, bits = hidden + units, [*units], 2.0 * on - 1
        master = trainer(bits, wanted, _mending(bits[wrong[0]]))


def _mixed_class(on: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The largest set of patterns that a layer cannot tell apart, though their targets differ."""
    group = np.unique(np.packbits(on, axis=1), axis=0, return_inverse=True)[1].ravel()
    sizes, high = np.bincount(group), np.bincount(group, wanted)
    mixed = (high > 0) & (high < sizes)
    return mixed[group] & (group == (mixed * sizes).argmax())


def _mending(pattern: np.ndarray) -> np.ndarray:
    """A unit that copies the last master, except on one pattern that the master has wrong."""
    weights = -pattern[0] * np.r_[1.0, pattern]
    weights[1] = len(pattern) - 1
    return weights
