"""How a run shows itself while it lasts: a progress bar, and the network that callbacks see."""

from __future__ import annotations

import contextlib
import math
import operator
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap, zip_longest
from typing import Any

import numpy as np

from flowgraph.errors import NetworkError
from flowgraph.history import Progress
from flowgraph.network import Network
from flowgraph.program import Program, snapshot_of
from flowgraph.running.snapshot import Snapshot

Watcher = Callable[[Progress], Any]

_CHANGED = (
    "a callback or stopping rule changed the network during training: change a copy, or change it "
    "between calls and go on with resume=history"
)
_turns = threading.RLock()  # restarts in threads show their weights in one network


def watchers(given: Any, name: str) -> list[Watcher]:
    listed = list(given) if isinstance(given, Iterable) else [given]
    for kind in (watcher.__name__ for watcher in listed if isinstance(watcher, type)):
        raise ValueError(f"{name}={kind} is a class: call it, as in {kind}(...)")
    if not all(map(callable, listed)):
        raise ValueError(f"{name}={given!r}: give a function of the progress, or a list of them")
    return listed


class Display:
    """Keeps the user's network up to date while the user's own functions run.

    It holds the branches themselves, since reading a network takes longer than many an epoch.
    """

    def __init__(self, net: Network | Program, snapshot: Snapshot, shared: bool) -> None:
        self._net, self._snapshot, self._shared = net, snapshot, shared
        self._shown = snapshot.weights
        self._branches = [*net.branches()] if isinstance(net, Network) else []
        edges = snapshot.wiring.trained[0].tolist() if self._branches else []
        free = (self._branches[edge][2] for edge in edges)
        self._slots = [(branch, "initial" if "delay" in branch else "weight") for branch in free]

    @contextlib.contextmanager
    def showing(self, weights: np.ndarray) -> Iterator[None]:
        with _turns if self._shared else contextlib.nullcontext():
            values = self._show(weights.copy())
            yield
            if isinstance(self._net, Program):
                self.check()
                return
            rewired = any(starmap(operator.ne, zip_longest(self._net.branches(), self._branches)))
            if rewired or values != [*starmap(dict.get, self._slots)]:
                raise NetworkError(_CHANGED)

    def check(self) -> None:
        """Refuse any change at all, such as freezing a gain. `showing` looks only for the usual."""
        now, shown = snapshot_of(self._net), self._snapshot.at(self._shown)
        same = now.wiring == shown.wiring
        if not (same and np.array_equal(now.gains.constant, shown.gains.constant)):
            raise NetworkError(_CHANGED)

    def restore(self) -> None:
        """Put the first weights back on the branches that had them, whatever was rewired since."""
        self._show(self._snapshot.weights)

    def _show(self, weights: np.ndarray) -> list[float]:
        self._shown, values = weights, weights[self._snapshot.wiring.trained[1]].tolist()
        if isinstance(self._net, Program):
            self._net.weights = weights
        for (branch, key), value in zip(self._slots, values):
            branch[key] = value
        return values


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
