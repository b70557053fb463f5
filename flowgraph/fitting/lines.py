"""Delay lines: the parts of a state that only repeat an input or an output."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.fitting.records import steps_of
from flowgraph.running.snapshot import Snapshot


class Lines(NamedTuple):
    """Before step t, each column of the state holds `signal` as it was at step t - `lag`."""

    signal: np.ndarray  # a column of the inputs and then the outputs, or -1 if it is hidden
    lag: np.ndarray
    inputs: int

    @staticmethod
    def of(snapshot: Snapshot) -> Lines:
        wiring = snapshot.wiring
        copies: dict[int, list[tuple[int, int]]] = {node: [] for node in range(len(wiring.nodes))}
        for edge, (u, v) in enumerate(zip(wiring.sources, wiring.targets)):
            if wiring.incoming[v] == [edge] and v not in wiring.inputs and _repeats(snapshot, edge):
                copies[u].append((v, edge in wiring.delays))
                copies[v].append((u, -(edge in wiring.delays)))
        found: dict[int, tuple[int, int]] = {}
        for signal, port in enumerate([*wiring.inputs, *wiring.outputs]):
            fed = signal < len(wiring.inputs) and wiring.incoming[port]
            reached = [] if fed else [(port, 1)]
            for node, lag in reached:
                if node not in found:
                    found[node] = signal, lag
                    reached += [(other, lag + more) for other, more in copies[node]]
        signals, lags = np.transpose([found.get(node, (-1, 0)) for node in wiring.delayed])
        return Lines(signals, lags, len(wiring.inputs))

    @property
    def driven(self) -> np.ndarray:
        """Which columns hold inputs."""
        return (self.signal >= 0) & (self.signal < self.inputs)

    def measured(self, data: Any, rows: np.ndarray) -> np.ndarray:
        """The state before each of these rows, with NaN where the data does not show it."""
        d = data.d if data.mask is None else np.where(data.mask > 0, data.d, np.nan)
        signals = np.column_stack([data.x[:, : self.inputs], d, np.full(len(d), np.nan)])
        at = rows[:, None] - self.lag
        inside = at.clip(0, len(d) - 1)
        same = steps_of(data)[inside] == steps_of(data)[rows, None] - self.lag
        return np.where(same & (at == inside), signals[inside, self.signal], np.nan)


def _repeats(snapshot: Snapshot, edge: int) -> bool:
    wiring = snapshot.wiring
    if edge in wiring.functions:
        return wiring.functions[edge].name == "identity"
    return edge in wiring.delays or (edge in wiring.frozen and snapshot.gains.constant[edge] == 1)


def overlaid(data: Data, guess: np.ndarray, measured: np.ndarray) -> None:
    """Start the data from a guess, except where the state was measured."""
    data.state = guess = np.array(guess, data.x.dtype)
    np.copyto(guess[:, : measured.shape[1]], measured, where=~np.isnan(measured))
