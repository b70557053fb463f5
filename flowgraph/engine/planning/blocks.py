"""Find the dense blocks among gains: neighbouring rows that share a run of neighbouring sources."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from flowgraph.support.indexing import order, ranges, runs

SMALLEST_BLOCK = 12  # gains
_LEAST_SHARE = 0.02  # of the gains; blocks with fewer would only break up the sparse runs
_FEWEST_SAMPLED = 1 << 19  # gains
_MOST_SPLINTERS = 3  # rows that share no more runs than this take the short ones as blocks too


class Blocks(NamedTuple):
    """For each block, its shape and its first gain. Then the gains of all, row by row."""

    height: np.ndarray
    width: np.ndarray
    corner: np.ndarray  # a place in `members`
    members: np.ndarray


def find_blocks(row: np.ndarray, column: np.ndarray, joined: np.ndarray) -> Blocks | None:
    """The blocks among gains that are sorted by `row`, and within it by `column`.

    `joined` says of each row whether it lies next to the one before. Rows are grouped for as long
    as most columns of the first are common to all.
    """
    if len(row) < SMALLEST_BLOCK:
        return None
    if len(row) > _FEWEST_SAMPLED:  # most such networks have none, which a sample shows
        sample = ranges(np.arange(64) * (len(row) // 64), np.full(64, len(row) // 1024))
        if find_blocks(row[sample], column[sample], joined) is None:
            return None
    span = int(column.max()) + 2
    key, lengths = row * span + column, np.bincount(row, minlength=len(joined))
    beside = key[1:] - key[:-1] == 1
    below = _below(row, column, joined, lengths)
    if below is None:
        heights, (starts, widths) = np.ones(len(joined), np.int64), runs(beside)
    else:
        heights = _groups(row, below, lengths)
        group = heights[row]
        (common,) = ((below >= group) & (group > 0)).nonzero()
        shared = key[common]
        starts, widths = runs(shared[1:] - shared[:-1] == 1)
        starts = common[starts]
    top = row[starts]
    large = (areas := heights[top] * widths) >= SMALLEST_BLOCK
    if areas @ large < _LEAST_SHARE * len(row):
        return None
    few = np.bincount(top) <= _MOST_SPLINTERS
    taken = large | (few & (np.bincount(top, large) > 0))[top]
    starts, widths, heights = starts[taken], widths[taken], heights[top[taken]]
    lefts = key[starts].repeat(heights) + span * ranges(0 * heights, heights)
    members, areas = ranges(key.searchsorted(lefts), widths.repeat(heights)), heights * widths
    return Blocks(heights, widths, areas.cumsum() - areas, members)


def _below(
    row: np.ndarray, column: np.ndarray, joined: np.ndarray, lengths: np.ndarray
) -> np.ndarray | None:
    """For each gain, how many alike rows from its own have its column. None if no two are alike."""
    down = order(column)
    rows, columns = row[down], column[down]
    lower = rows[1:]
    linked = (lower - rows[:-1] == 1) & (columns[1:] == columns[:-1])
    alike = 2 * np.bincount(lower[linked], minlength=len(joined))
    alike[1:] = (alike[1:] > np.maximum(lengths[1:], lengths[:-1])) & joined[1:]
    if not np.count_nonzero(alike):
        return None
    starts, counts = runs(linked & (alike > 0)[lower])
    below = np.empty(len(row), np.int64)
    below[down] = (starts + counts).repeat(counts) - np.arange(len(row))
    return below


def _groups(row: np.ndarray, below: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each row, the height of the group that starts with it, or else 0."""
    span = len(lengths) + 1
    ranked = row * span + below
    ranked.sort()
    medians = ranked[lengths.cumsum() - lengths // 2 - 1] % span
    heights = np.where(lengths > 0, medians, 0)
    (tall,), end, inside = (heights > 1).nonzero(), 0, list[int]()
    for first, height in zip(tall.tolist(), heights[tall].tolist()):
        if first >= end:
            inside += range(first + 1, end := first + height)
    heights[inside] = 0
    return heights
