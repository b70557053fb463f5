"""The path of each branch: straight where that is clear, else the cheapest of many curves."""

from __future__ import annotations

import itertools

import numpy as np

from flowgraph.drawing.sheet import Curve, Sheet, resample

BLOCKED = 400.0  # the cost of a point of length inside a symbol, against 1 in the open
CROWDED = 3.5  # and beside another line

_T = np.linspace(0, 1, 25)[:, None]
_CUBIC = np.hstack([(1 - _T) ** 3, 3 * _T * (1 - _T) ** 2, 3 * _T**2 * (1 - _T), _T**3])
_BOWS = np.array([14, 24, 36, 50, 68, 90, 120, 160])
_HOOKS = 0, 20, 32, 44, 56, -18, -40


def _costs(sheet: Sheet, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost of each candidate, and whether it runs through a symbol."""
    span = np.abs(curves[0, -1] - curves[0, 0]).sum()
    points, lengths = resample(curves, int(np.clip(span / 4 + 30, 30, 220)))
    along = lengths[:, None] * np.linspace(0, 1, points.shape[1])
    from_end = np.minimum(along, lengths[:, None] - along)
    cells = sheet.cells(points)
    blocked = (sheet.solid[cells] & (from_end > 17)).mean(axis=1)
    crowded = (sheet.near[cells] & (from_end > 11)).mean(axis=1)
    crowded += 0.4 * (sheet.fringe[cells] & (from_end > 24)).mean(axis=1)
    return lengths * (1 + BLOCKED * blocked + CROWDED * crowded), blocked > 0


def _cheapest(sheet: Sheet, curves: np.ndarray, extra: np.ndarray | float) -> tuple[int, float]:
    # Rounding lets the first of two mirror images win, on any machine.
    costs = (_costs(sheet, curves)[0] + extra).round(3)
    return int(costs.argmin()), float(costs.min())


def straight(sheet: Sheet, start: np.ndarray, end: np.ndarray) -> Curve | None:
    line = np.array([start, end])
    return None if _costs(sheet, line[None])[1][0] else Curve(line)


def _directions(degrees: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], -1)


def stub(sheet: Sheet, node: np.ndarray, heading: float, length: float) -> Curve:
    """A short line out of a node, as near to `heading` degrees as there is room for it."""
    turns = np.array([0, -30, 30, 180, -55, 55, -90, 90, 150, -150, -120, 120])
    ways = _directions(heading + turns)
    lines = node + np.stack([0 * ways, (length + 12) * ways], 1)  # with room for a label
    best, _ = _cheapest(sheet, lines, 22.0 * np.sqrt(np.arange(len(turns))))
    return Curve(np.array([node, node + length * ways[best]]))


def inlet(sheet: Sheet, node: np.ndarray, room: np.ndarray) -> Curve:
    """A line out of a node that is long enough for a gain, with clear `room` beyond its end."""
    degrees = np.tile(np.arange(0, 360, 15), 4)
    ways, lengths = _directions(degrees), np.repeat([48.0, 62.0, 84.0, 110.0], 24)
    tips = node + lengths[:, None] * ways
    beyond = np.where(np.abs(ways[:, :1]) < 0.7, ways, np.sign(ways) * (1, 0))
    centres = tips + 3.5 * beyond + np.clip(1.5 * beyond, -1, 1) * room / 2
    charges = 10 * sheet.ink_in(centres, room + 8) + BLOCKED * ~sheet.is_free(centres, room + 4)
    charges += 2 * sheet.ink_in(node + 30 * ways, np.array([30.0, 30.0]))
    charges += 6 * (degrees % 90 > 0) + 4 * ways[:, 0]
    lines = np.stack([np.broadcast_to(node, tips.shape), tips], 1)
    return Curve(lines[_cheapest(sheet, lines, charges)[0]])


def self_loop(sheet: Sheet, node: np.ndarray, reach: float) -> Curve:
    headings = np.array([90, 270, 45, 135, 315, 225, 0, 180])
    leave, enter = (node + reach * _directions(headings + turn) for turn in (-38, 38))
    here = np.broadcast_to(node, leave.shape)
    loops = _CUBIC @ np.stack([here, leave, enter, here], 1)
    return Curve(loops[_cheapest(sheet, loops, 3.0 * np.arange(len(loops)))[0]])


def detour(sheet: Sheet, start: np.ndarray, end: np.ndarray) -> Curve:
    """A line, a bow to one side, or a path along a level lane, which suits feedback."""
    backward = start[0] - end[0] > 45
    bows, charges = _bows(start, end)
    best, cost = _cheapest(sheet, bows, charges)
    if not backward and cost < BLOCKED + 2 * np.hypot(*(end - start)):
        return Curve(bows[best])
    low, high = sorted([start[1], end[1]])
    levels = np.arange(max(sheet.low[1] - 130, low - 330), min(sheet.high[1] + 130, high + 330), 12)
    levels = np.array(
        [start[1], end[1], *levels[np.abs(levels[:, None] - [low, high]).min(1) > 23]]
    )
    # First the lane, with both ends alike, and then each end by itself.
    options = np.array([(level, hook, hook) for level in levels for hook in _HOOKS[:5:2]])
    level = options[_cheapest(sheet, _lanes(start, end, options), 0.0)[0], 0]
    options = np.array([(level, *hooks) for hooks in itertools.product(_HOOKS, _HOOKS)])
    lanes = _lanes(start, end, options)
    slants = np.maximum(0.7 * options[:, 1:], -1.3 * options[:, 1:]).sum(axis=1)
    cramped = (lanes[:, 3, 0] - lanes[:, 2, 0]) * np.sign(end[0] - start[0]) < 30
    lane, lane_cost = _cheapest(sheet, lanes, slants + BLOCKED * cramped)
    if lane_cost * (0.62 if backward else 1.2) < cost:
        return Curve(_rounded(lanes[lane]))
    return Curve(bows[best])


def _bows(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The straight line and many bows, with a charge for bending and another for leaning."""
    chord = end - start
    length = max(float(np.hypot(*chord)), 1e-9)
    across = np.array([-chord[1], chord[0]]) / length
    bows = _BOWS[min(0.12 * length, 36) <= _BOWS]
    options = [(0.3, 0.0, 0.0)] + [
        (inset, side * bow * a, side * bow * b)
        for bow in bows
        for side in (1, -1)
        for inset, a, b in [(0.3, 1, 1), (0.1, 1, 1), (0.3, 1, 0.2), (0.3, 0.2, 1)]
    ]
    shapes = np.array([((0, 0), (inset, a), (1 - inset, b), (1, 0)) for inset, a, b in options])
    charges = np.array([25.0 * (a != 0) + 30 * (a != b) for _, a, b in options])
    return _CUBIC @ (start + shapes @ np.array([chord, across])), charges


def _lanes(start: np.ndarray, end: np.ndarray, options: np.ndarray) -> np.ndarray:
    """Paths that leave each end at a slant, `hook` points outwards, and turn into a lane."""
    level, *hooks = options.T
    outwards = 1 if start[0] >= end[0] else -1
    halves = []
    for (x, y), hook, side in zip((start, end), hooks, (outwards, -outwards)):
        slant = np.where(hook < 0, np.inf, 0.8 * hook)  # inwards, it goes straight to the lane
        rise = np.clip(level - y, -slant, slant)
        corners = [(x, y), (x + side * hook, y + rise), (x + side * hook, level)]
        halves.append([np.column_stack(np.broadcast_arrays(*c, level)[:2]) for c in corners])
    return np.stack(halves[0] + halves[1][::-1], 1)


def _rounded(corners: np.ndarray, radius: float = 20.0) -> np.ndarray:
    corners = corners[np.append(True, np.abs(np.diff(corners, axis=0)).sum(axis=1) > 1e-6)]
    t, points = _T[::3], [corners[:1]]
    for before, corner, after in zip(corners, corners[1:], corners[2:]):
        a, b = (
            corner + (other - corner) * min(0.5, radius / np.hypot(*(other - corner)))
            for other in (before, after)
        )
        points.append((1 - t) ** 2 * a + 2 * t * (1 - t) * corner + t**2 * b)
    return np.concatenate([*points, corners[-1:]])
