"""The upstart algorithm (section C1.2.6.3): a tree of units, each correcting its parent."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.history import Record
from flowgraph.structure.threshold import Trainer, Unit, grow, is_on


def upstart(x: ArrayLike, d: ArrayLike, *, hidden: int = 1000, seed: int = 0) -> Record:
    """Grow a tree of threshold units that fits binary patterns, after Frean (1990).

    Every unit receives from all the inputs. One that makes errors gets up to two daughters, which
    learn when it is wrongly on and when wrongly off, and overrule it then. Each has an easier task
    than its parent, so any consistent set of patterns is fitted in the end.

    Parameters
    ----------
    x, d : array_like
        A row for each pattern, and at most two values in each column. Each output gets its own
        tree. Data frames lend their columns' names.
    hidden : int
        The most hidden units. If they run out, or after Ctrl-C, the best stage so far is kept.
    seed : int
        For the units' starting weights, and the order of the patterns.

    Returns
    -------
    Record
        A stage is a generation of daughters, and its cost is the number of wrong outputs.

    Examples
    --------
    >>> grown = upstart([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> grown.hidden, grown.cost
    ([0, 1], [1.0, 0.0])
    """
    return grow(_generations, x, d, hidden, seed)


def _generations(bits: np.ndarray, wanted: np.ndarray, trainer: Trainer) -> Iterator[list[Unit]]:
    def born(bits: np.ndarray, wanted: np.ndarray) -> tuple[Unit, np.ndarray, np.ndarray]:
        return Unit(list(range(bits.shape[1])), trainer(bits, wanted)), bits, wanted

    units, young = list[Unit](), [born(bits, wanted)]
    while young:
        yield (units := units + [unit for unit, _, _ in young])
        parents, young = young, []
        for parent, bits, wanted in parents:
            wrong, force = is_on(parent.weights, bits) != wanted, abs(parent.weights).sum()
            for answer, gain in (False, -force), (True, force):
                if (errors := wrong & (wanted == answer)).any():
                    # Where the parent rightly gives this answer, the daughter may do as it likes.
                    counts = errors | (wanted != answer)
                    young.append(born(bits[counts], errors[counts]))
                    parent.sources.append(young[-1][0])
                    parent.weights = np.r_[parent.weights[0] + gain, parent.weights[1:], gain]
