"""Every numeral that a page shows, written out for each epoch and frame."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from flowgraph.drawing.readings import PHRASES, Numerals, Readings
from flowgraph.drawing.shading import round_limit, usual_limit
from flowgraph.drawing.text import Run, Text, numerals

FIXED, FRAMED, WORDS = range(3)
"""The rows of a table: numbers by epoch, numbers by epoch and frame, and words by frame."""


class Slot(NamedTuple):
    """Where the page finds a numeral."""

    row: int
    column: int
    term: bool = False  # whether to bracket a negative number
    offset: str = ""  # the field of the picked item that is added to the column


def altered(run: Run, **changes: Any) -> Run:
    assert isinstance(run.slot, Slot)
    return replace(run, slot=run.slot._replace(**changes))


class NumeralTable(Numerals):
    """Hands out runs that the page fills in, and keeps what it will fill them with."""

    def __init__(self, epochs: Sequence[Readings], frames: int) -> None:
        super().__init__(epochs[-1])
        self.epochs, self.frames, self.held = epochs, frames, slice(frames)
        self._blocks: list[list[tuple[np.ndarray, int]]] = [[], []]
        self._widths, self._words = [0, 0], list[list[str]]()
        self._runs: dict[tuple[str, int, int], Run] = {}

    def __call__(self, quantity: str, k: int = 0, *, digits: int = 3, term: bool = False) -> Run:
        """A run with the longest of the numerals, so that a layout has room for all."""
        if (key := (quantity, k, digits)) not in self._runs:
            if quantity in PHRASES:
                texts = [self.readings.phrase(quantity, frame) for frame in range(self.frames)]
                slot = Slot(WORDS, len(self._words))
                self._words.append(texts)
            else:
                values = self._read(lambda epoch: epoch.series(quantity, k, self.held)[..., None])
                texts = numerals(values.ravel().tolist(), digits).replace("-", "−").split()
                slot = self._add(values, digits)
            self._runs[key] = Run(max(texts, key=len), slot=slot)
        return altered(self._runs[key], term=term)

    def block(self, read: Callable[[Any], np.ndarray], offset: str, digits: int = 3) -> Run:
        """A run for many items at once. `read` gives a number or a column of them for each."""
        return Run("", slot=self._add(self._read(read), digits)._replace(offset=offset))

    def tint(
        self, read: Callable[[Any], np.ndarray], legend: Text, steady: bool, parts: Any = ()
    ) -> dict[str, Any]:
        """A block to show as colour.

        A `steady` one keeps its scale. Any other has one for each epoch and pattern, which lasts
        through a sequence, so that an error can be seen to fade. If `parts` has columns to split
        the block at, each part has a scale of its own, for the items of that `level`.
        """
        values, steps = self._read(read), min(self.readings.steps, self.frames)
        stretch = steps if values.ndim == 3 else 1
        scales = math.prod(values.shape[:-1]) // stretch
        limits = np.array(
            [
                [
                    round_limit(usual_limit(own) or 1.0)
                    for own in part.reshape(scales, part.size // scales)
                ]
                for part in np.split(values, parts, axis=-1)
            ]
        ).T.repeat(stretch, axis=0)
        limits[:] = limits.max(axis=0) if steady else limits
        limit = self._add(limits.reshape(*values.shape[:-1], -1), 4)
        return {
            "legend": encoded(legend),
            "slot": self._add(values, 3)._replace(offset="k"),
            "limit": limit._replace(offset="level" * bool(parts)),
        }

    def _read(self, read: Callable[[Any], np.ndarray]) -> np.ndarray:
        return np.array([read(epoch) for epoch in self.epochs], float)

    def _add(self, values: np.ndarray, digits: int) -> Slot:
        row = FIXED if values.ndim == 2 else FRAMED
        self._blocks[row].append((values, digits))
        self._widths[row] += values.shape[-1]
        return Slot(row, self._widths[row] - values.shape[-1])

    def data(self) -> dict[str, Any]:
        fixed, framed = (self._rows(row) for row in (FIXED, FRAMED))
        return {"fixed": fixed, "framed": framed, "words": self._words}

    def _rows(self, row: int) -> list[str]:
        """One string of numerals for each epoch, or for each frame of each epoch."""
        count, blocks = len(self.epochs) * (self.frames if row == FRAMED else 1), self._blocks[row]
        columns = [
            np.reshape(numerals(values.ravel().tolist(), digits).split(), (count, values.shape[-1]))
            for values, digits in blocks
            if values.size
        ]
        return [" ".join(line) for line in np.hstack(columns).tolist()]


def encoded(text: Text) -> list[Any]:
    """For the page. Plain words are a string, and any other run is an object."""
    runs = []
    for run in text:
        fields = {"italic": run.italic, "level": run.level, "bar": run.bar, "slot": run.slot}
        style = {name: value for name, value in fields.items() if value}
        runs.append({"text": "" if run.slot else run.text, **style} if style else run.text)
    return runs
