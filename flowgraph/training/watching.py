"""How a run shows itself while it lasts: a progress bar, and the network that callbacks see."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from flowgraph.errors import NetworkError
from flowgraph.graph.wiring import read
from flowgraph.history import Progress
from flowgraph.network import Network
from flowgraph.program import Program
from flowgraph.running.snapshot import Snapshot

Watcher = Callable[[Progress], Any]

_turns = threading.RLock()  # restarts in threads show their weights in one network


def watchers(given: Any, name: str) -> list[Watcher]:
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not all(callable(watcher) and not isinstance(watcher, type) for watcher in listed):
        raise ValueError(f"{name}={given!r}: give a function of the progress, or a list of them")
    return listed


class Display:
    """Keeps the user's network up to date while the user's own functions run."""

    def __init__(self, net: Network | Program, snapshot: Snapshot, shared: bool) -> None:
        self._net, self._snapshot, self._shared = net, snapshot, shared
        self._branches = [b for _, _, b in net.branches()] if isinstance(net, Network) else []

    @contextlib.contextmanager
    def showing(self, weights: np.ndarray) -> Iterator[None]:
        with _turns if self._shared else contextlib.nullcontext():
            self._net.weights = weights
            yield
            if not self._untouched(weights):
                raise NetworkError(
                    "a callback or stopping rule changed the network during training: change a "
                    "copy, or change it between calls and go on with resume=history"
                )

    def _untouched(self, weights: np.ndarray) -> bool:
        if isinstance(self._net, Program):
            return np.array_equal(self._net.weights, weights)
        (wiring, gains), shown = read(self._net), self._snapshot.at(weights)
        return wiring == shown.wiring and np.array_equal(gains.constant, shown.gains.constant)

    def restore(self) -> None:
        """Put the first weights back on the branches that had them, whatever was rewired since."""
        if isinstance(self._net, Program):
            self._net.weights = self._snapshot.weights
        first = self._snapshot.gains.constant.tolist()
        for edge in self._snapshot.wiring.trained[0].tolist() if self._branches else ():
            branch = self._branches[edge]
            branch["initial" if "delay" in branch else "weight"] = first[edge]


class Bar:
    """A progress bar that appears after a second, and only where somebody can watch it."""

    def __init__(self, wanted: bool, epochs: int) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._due = time.monotonic() + 1 if wanted and watched else math.inf
        self._epochs, self._bar = epochs, None

    def show(self, progress: Progress) -> None:
        if self._bar is None and time.monotonic() > self._due:
            from tqdm import tqdm

            self._bar = tqdm(total=self._epochs, initial=progress.epoch, unit="epoch", leave=False)
        if self._bar is not None:
            self._bar.set_postfix_str(f"cost {progress.cost:.4g}", refresh=False)
            self._bar.update(progress.epoch - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
