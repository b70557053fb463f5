"""Sorting and grouping of whole numbers, for the work on graphs that is done on arrays.

A call of numpy costs as much as a small network's whole arithmetic, so these make few.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

_FEWEST_PACKED = 512


def integers(numbers: Collection[int]) -> np.ndarray:
    """A list, a set or the keys of a dict, as an array."""
    return np.fromiter(numbers, np.int64, len(numbers))


def marked(count: int, places: Collection[int]) -> np.ndarray:
    """A mask of length `count` that is true at `places`."""
    mask = np.zeros(count, bool)
    if len(places):
        mask[places if isinstance(places, np.ndarray) else integers(places)] = True
    return mask


def order(keys: np.ndarray) -> np.ndarray:
    """A stable `argsort` of keys that are not negative.

    numpy sorts values several times faster than places, so each key takes its place along.
    """
    bits = len(keys).bit_length()
    if len(keys) < _FEWEST_PACKED or keys.max() >> (63 - bits):
        return keys.argsort(kind="stable")
    packed = keys << bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def runs(follows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and length of each run, given whether each item but the first follows the last.

    >>> runs(np.array([True, False, True, True]))
    (array([0, 2]), array([2, 3]))
    """
    cuts = np.concatenate((_NO, follows, _NO))
    (places,) = np.logical_not(cuts, cuts).nonzero()
    starts = places[:-1]
    return starts, places[1:] - starts


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """One range after another. There must be at least one.

    >>> ranges(np.array([7, 2]), np.array([2, 3]))
    array([7, 8, 2, 3, 4])
    """
    shifts = (starts + lengths - lengths.cumsum()).repeat(lengths)
    shifts += np.arange(len(shifts))
    return shifts


_NO = np.zeros(1, bool)
