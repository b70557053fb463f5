"""A weight for each row of a table, with its tie, its bounds and whether it trains."""

from __future__ import annotations

import ast
import contextlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowgraph.branches import OPEN, as_bounds, interval
from flowgraph.building.tables.cells import Table, is_blank
from flowgraph.errors import NetworkError
from flowgraph.graph.weights import scaled


@dataclass
class Weights:
    """Each array has an entry for each row."""

    value: np.ndarray  # NaN until it is drawn
    trainable: np.ndarray
    low: np.ndarray
    high: np.ndarray
    tie: np.ndarray  # a place in `ties`, or -1
    ties: list[Any]

    @property
    def leaders(self) -> np.ndarray:
        """For each row, the first that has the same weight."""
        rows = np.arange(len(self.tie))
        first = np.full(len(self.ties) + 1, len(rows))
        np.minimum.at(first, self.tie, rows)
        return np.where(self.tie < 0, rows, first[self.tie])

    def checked(self, table: Table, name: str) -> Weights:
        """With a tie's value and bounds in all its rows. They must agree where they are given."""
        value = self._shared(table, name, self.value, np.isnan(self.value), np.nan)
        low = self._shared(table, "lower", self.low, np.isinf(self.low), OPEN[0])
        high = self._shared(table, "upper", self.high, np.isinf(self.high), OPEN[1])
        self._shared(table, "trainable", self.trainable, self.tie < 0, False)
        empty = (self.low == np.inf) | (self.high == -np.inf) | (low > high)
        for row in np.flatnonzero(empty)[:1]:
            table.refuse(row, "has its lower bound above its upper one: swap them")
        for row in np.flatnonzero((value < low) | (value > high))[:1]:
            bounds = as_bounds((float(low[row]), float(high[row])))
            fault = f"has {name}={value[row]}, outside its bounds {bounds}"
            table.refuse(row, f"{fault}: change it, or widen them")
        return replace(self, value=value, low=low, high=high)

    def _shared(
        self, table: Table, name: str, cells: np.ndarray, blank: np.ndarray, default: Any
    ) -> np.ndarray:
        rows = np.flatnonzero(~blank & (self.tie >= 0))
        if not len(rows):
            return cells
        first = np.full(len(self.ties) + 1, len(cells))
        np.minimum.at(first, self.tie[rows], rows)
        known = np.append(cells, default)[first[self.tie]]
        for row in rows[cells[rows] != known[rows]][:1]:
            table.refuse(
                row,
                f"has {name}={cells[row]}, but is tied to {table.row(first[self.tie[row]])}, which "
                f"has {known[row]}: give them one value"
                + ", and put what differs in a column 'factor'"
                * (name == "weight"),
            )
        return np.where(self.tie < 0, cells, known)

    def select(self, rows: np.ndarray) -> Weights:
        arrays = self.value, self.trainable, self.low, self.high, self.tie
        value, trainable, low, high, tie = (array[rows] for array in arrays)
        return Weights(value, trainable, low, high, tie, self.ties)

    def draw(self, draws: np.ndarray, fan_in: np.ndarray) -> None:
        """Fill in the values that were not given."""
        bounded = np.isfinite(self.low) | np.isfinite(self.high)
        values = scaled(draws, fan_in, None)
        values[bounded] = scaled(
            draws[bounded], fan_in[bounded], (self.low[bounded], self.high[bounded])
        )
        self.value = np.where(np.isnan(self.value), values[self.leaders], self.value)

    def gains(self) -> list[dict[str, Any]]:
        """The attributes of a branch for each row."""
        gains: list[dict[str, Any]] = [
            {"weight": value} if trains else {"weight": value, "trainable": False}
            for value, trains in zip(self.value.tolist(), self.trainable.tolist())
        ]
        rows = np.flatnonzero(self.tie >= 0)
        for row, tie in zip(rows.tolist(), self.tie[rows].tolist()):
            gains[row]["tie"] = self.ties[tie]
        rows = np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high))
        ends = list(zip(self.low[rows].tolist(), self.high[rows].tolist()))
        bounds = {pair: as_bounds(pair) for pair in set(ends)}
        for row, pair in zip(rows.tolist(), ends):
            gains[row]["bounds"] = bounds[pair]
        return gains


def of_links(links: Table) -> Weights:
    low, high = (links.numbers(*end, open_end=True) for end in zip(("lower", "upper"), OPEN))
    for row, cell in enumerate(links.take("bounds") or ()):
        if not is_blank(cell):
            ends = _interval(links, row, cell)
            low[row], high[row] = max(low[row], ends[0]), min(high[row], ends[1])
    value, trainable = links.numbers("weight"), links.flags("trainable", True)
    return Weights(value, trainable, low, high, *links.coded("tie")).checked(links, "weight")


def _interval(links: Table, row: int, cell: Any) -> tuple[float, float]:
    with contextlib.suppress(NetworkError, ValueError, SyntaxError):
        short = isinstance(cell, str) and len(cell) < 100  # as files hold a pair
        return interval(ast.literal_eval(cell.strip()) if short else cell)
    links.refuse(row, f"has bounds={cell!r}: give (low, high), with None for an open end")
