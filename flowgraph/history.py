"""What training, pruning and growth report of their course."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgraph.network import Network

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["History", "Progress", "Record"]

INTERRUPTED = "interrupted"


@dataclass(repr=False)
class History:
    """What `train` returns.

    Attributes
    ----------
    cost : list of float
        The training cost with any penalty, at the start and after each epoch.
    validation : list of float
        The validation cost at the same times, if there was a validation set.
    kept : int
        The epoch whose weights the network was left with.
    reason : str
        Why training stopped. It is "interrupted" after Ctrl-C.
    converged : bool
        Whether training ended by itself, at weights that pass the test of a minimum.
    choices : dict
        What the default optimizer decided: at least "start", "decay", "balance" and "method".
    state : ndarray or None
        With `state="fit"`, the start of each sequence, labelled as any state.

    A history pickles, and `train(..., resume=history)` returns a longer copy of it.
    """

    cost: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    kept: int = 0
    reason: str = ""
    converged: bool = False
    choices: dict[str, Any] = field(default_factory=dict)
    state: Any = field(default=None, compare=False)
    _checkpoint: Any = field(default=None, compare=False)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """Earlier releases pickled fewer fields."""
        vars(self).update(vars(History()) | saved)

    @property
    def epochs(self) -> int:
        """How many have run."""
        return len(self.cost) - 1

    def __repr__(self) -> str:
        checked = f", validation {self.validation[self.kept]:.4g}" if self.validation else ""
        return (
            f"<History of {self.epochs} epochs: cost {self.cost[0]:.4g} to "
            f"{self.cost[self.kept]:.4g}{checked}; {self.reason}>"
        )

    def __str__(self) -> str:
        shown = {k: f"{v:.3g}" if isinstance(v, float) else v for k, v in self.choices.items()}
        return "\n  ".join([repr(self), *(f"{name}: {value}" for name, value in shown.items())])

    def plot(self, ax: Any = None) -> Figure:
        """Draw the learning curves, and mark the epoch that was kept."""
        return _plot(self, ax, range(len(self.cost)), "epoch")


@dataclass
class Progress:
    """What stopping rules and callbacks are shown after each epoch.

    Attributes
    ----------
    history : History
        So far.
    weights : ndarray
        The free weights now.
    change : ndarray
        How far the last epoch moved them.
    lowest : list of float
        The lowest cost up to each epoch, counted afresh from `since`.
    since : int
        The epoch from which training has lowered one cost without a break. It moves on while the
        default optimizer searches, and when a run is resumed on other data.
    """

    _largest_error: Callable[[np.ndarray], float]
    weights: np.ndarray
    history: History = field(default_factory=History)
    lowest: list[float] = field(default_factory=list)
    since: int = 0
    change: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def epoch(self) -> int:
        """The number of the epoch that has just ended, or 0 at the start."""
        return self.history.epochs

    @property
    def cost(self) -> float:
        """The training cost now, with any penalty."""
        return self.history.cost[-1]

    def largest_error(self) -> float:
        """The largest absolute error on the training set. It takes a forward pass."""
        return self._largest_error(self.weights)


@dataclass(repr=False)
class Record:
    """What pruning and growth return. The lists have an entry for each stage.

    Attributes
    ----------
    network : Network
        The result, which shares nothing with the arguments.
    size, hidden : list of int
        The numbers of free weights and of hidden units.
    cost, validation : list of float
        The cost on the training set, without any penalty, and on the validation set if any.
    kept : int
        The stage that `network` is from.
    reason : str
        Why there are no more stages. It is "interrupted" after Ctrl-C.
    """

    network: Network
    size: list[int] = field(default_factory=list)
    hidden: list[int] = field(default_factory=list)
    cost: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    kept: int = 0
    reason: str = ""

    def add(self, size: int, hidden: int, cost: float, validation: float | None = None) -> None:
        self.size.append(size)
        self.hidden.append(hidden)
        self.cost.append(cost)
        self.validation += [] if validation is None else [validation]

    def __repr__(self) -> str:
        def change(values: list[Any], form: str) -> str:
            return f"{values[0]:{form}} to {values[self.kept]:{form}}"

        checked = f", validation {change(self.validation, '.4g')}" if self.validation else ""
        return (
            f"<Record: {change(self.size, ',')} free weights, {change(self.hidden, ',')} hidden "
            f"units, cost {change(self.cost, '.4g')}{checked}; {self.reason}>"
        )

    def plot(self, ax: Any = None) -> Figure:
        """Draw the cost against the number of free weights, and mark the stage that was kept."""
        return _plot(self, ax, self.size, "free weights", marker=".")


def _plot(run: History | Record, ax: Any, along: Sequence[int], label: str, **style: Any) -> Figure:
    from flowgraph.support.canvas import NotebookFigure, shown_once

    if ax is None:
        ax = NotebookFigure((5, 3.2), layout="constrained").add_subplot()
    ax.plot(along, run.cost, label="training", color="#0072B2", **style)
    if run.validation:
        ax.plot(along, run.validation, label="validation", color="#D55E00", linestyle="--", **style)
    ax.axvline(along[run.kept], color="0.5", linewidth=0.8, label="kept")
    ax.set(xlabel=label, ylabel="cost")
    ax.set_yscale("log" if min(run.cost + run.validation) > 0 else "linear")
    ax.set_title(run.reason, parse_math=False, fontsize="medium")
    ax.legend(frameon=False)
    return shown_once(ax.figure)


def uninterrupted(history: History) -> History:
    """Pass on a Ctrl-C that `train` caught, so that the loop around it ends too."""
    if history.reason == INTERRUPTED:
        raise KeyboardInterrupt
    return history
