"""The weights of a run of `train`, kept for the explorer to play back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowgraph.network import Network, require_network

GROWTH = 1.03
"""Of the number of the epoch, from one that is kept to the next. 10,000 epochs leave about 200."""


@dataclass(frozen=True)
class Moment:
    epoch: int
    weights: np.ndarray
    validation: float | None = None
    final: bool = False  # whether these are the network's weights now, which no epoch ended on

    @property
    def name(self) -> str:
        return "final" if self.final else str(self.epoch)


class Recording:
    """A callback for `train` that keeps the weights of the run, for `explore` to replay.

    It starts from the network's weights as they are now. It keeps every early epoch and ever fewer
    late ones. Further runs that it is passed to count on from the last.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net, x, d = fg.layered([2, 3, 1]), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> recording = Recording(net)
    >>> _ = fg.train(net, x, d, optimizer=fg.GradientDescent(0.1), epochs=20, callback=recording)
    >>> recording
    <Recording of 20 epochs>
    >>> page = fg.explore(net, x, d, replay=recording)
    """

    def __init__(self, net: Network) -> None:
        require_network(net)
        self._branches, self._kept = net.free_branches, [Moment(0, net.weights)]

    def __call__(self, progress: Any) -> None:
        kept, checked = self._kept, progress.history.validation
        epoch = kept[-1].epoch + 1
        if len(kept) > 1 and kept[-1].epoch < GROWTH * kept[-2].epoch:
            kept.pop()  # it was only there as the latest
        kept.append(
            Moment(epoch, np.array(progress.weights, float), checked[-1] if checked else None)
        )

    def __repr__(self) -> str:
        return f"<Recording of {self._kept[-1].epoch:,} epochs>"

    def moments(self, net: Network, most: int) -> list[Moment]:
        """Up to `most` of the run's, closer together early on. The last is the network's now."""
        if net.free_branches != self._branches:
            raise ValueError(
                "replay was recorded for a network with other free weights: explore the one that "
                "was trained, before it is pruned or frozen"
            )
        kept, last = self._kept, self._kept[-1]
        if not last.epoch:
            raise ValueError("replay holds no epoch: pass it to train first, as callback")
        ending = [] if np.allclose(net.weights, last.weights, 1e-6, 0) else [net.weights]
        if len(kept) + len(ending) > most:
            roots = np.sqrt([moment.epoch for moment in kept])
            wanted = np.linspace(0, roots[-1], most - len(ending))
            kept = [kept[k] for k in np.unique(np.abs(roots - wanted[:, None]).argmin(axis=1))]
        return kept + [replace(last, weights=w, validation=None, final=True) for w in ending]
