"""`train`: the one loop around every optimizer and every kind of network."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.errors import NetworkError, NumericalError
from flowgraph.graph.weights import random_weights
from flowgraph.history import INTERRUPTED, History, Progress
from flowgraph.network import Network
from flowgraph.penalties import Penalty
from flowgraph.program import Program, State, snapshot_of
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot, totals
from flowgraph.stopping import Patience, SlowProgress
from flowgraph.support.ranges import COUNT, WHOLE, check
from flowgraph.training.automatic import Automatic
from flowgraph.training.optimizer import Optimizer, Stop, check_optimizer
from flowgraph.training.problem import Point, Problem, read_sets

Watcher = Callable[[Progress], Any]

_SETTLING_STEPS = 2000


def train(
    net: Network | Program,
    x: ArrayLike,
    d: ArrayLike,
    *,
    cost: str | Cost = "quadratic",
    mask: ArrayLike | None = None,
    state: State | None = None,
    optimizer: Optimizer | None = None,
    penalty: Penalty | None = None,
    validation: Sequence[Any] | None = None,
    epochs: int | None = None,
    stop: Watcher | Iterable[Watcher] = (),
    callback: Watcher | Iterable[Watcher] = (),
    batch_size: int | None = None,
    shuffle: bool = True,
    window: int | None = None,
    rtrl: bool = False,
    restarts: int = 1,
    seed: int = 0,
    progress: bool = True,
) -> History:
    """Train the free weights of a network in place, and return the history.

    A step that makes a loop unstable or the cost overflow is taken back. Ctrl-C keeps the best
    weights so far and returns. If the call fails, the network is unchanged.

    Parameters
    ----------
    net : Network or Program
        Pass a program to train in float32 or with another tolerance.
    x, d, cost, mask, state
        As for `gradient`.
    optimizer : Optimizer, optional
        One of `flowgraph.optimizers`, by default `Automatic()`.
    penalty : Penalty, optional
        One of `flowgraph.penalties`.
    validation : (x, d), (x, d, mask) or (x, d, mask, state), optional
        The network is left with the weights that did best on this set.
    epochs : int, optional
        The most epochs. The default is 10,000, or down to 1,000 for a large job without `stop`.
    stop : callable or list of them
        Rules from `flowgraph.stopping`, or your own. Without them or `epochs`, training stops
        when progress is slow, or when the validation cost has long stopped improving.
    callback : callable or list of them
        Called with the `Progress` after each epoch.
    batch_size : int, optional
        The patterns or sequences for each update. 1 is real-time mode; the default is all.
    shuffle : bool
        Whether batches are drawn anew in each epoch.
    window : int, optional
        Update after this many steps of a sequence, and carry the state on. The gradient goes
        back to the window's start, or with `rtrl` to the sequence's, in constant memory.
    restarts : int
        Train this many times and keep the best. The first run starts from the network's weights,
        and the others from random ones. They run in parallel inside `joblib.parallel_config`.
    seed : int
        For shuffling, restarts and the default optimizer.
    progress : bool
        Whether a run of over a second shows a bar on a terminal or in a notebook.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net, x = fg.layered([2, 3, 1]), [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> history = fg.train(net, x, [0, 1, 1, 0])
    >>> abs(fg.forward(net, x).outputs.round(3)).ravel().tolist()
    [0.0, 1.0, 1.0, 0.0]
    """
    snapshot = snapshot_of(net)
    window = 1 if rtrl and window is None else window
    _check_options(snapshot, optimizer, penalty, window)
    for name, value in ("batch_size", batch_size), ("window", window):
        check(name, 1 if value is None else value, COUNT)
    check("restarts", restarts, COUNT)
    check("epochs", epochs or 0, WHOLE)
    check("seed", seed, WHOLE)

    patterns, held = read_sets(snapshot, (x, d, mask, state), validation, cost)
    if state is not None:
        _check_state(snapshot, rtrl)
    trained = isinstance(net, Network) and bool(net.graph.get("trained"))
    problem = Problem(snapshot, patterns, cost, penalty, held)
    problem = replace(problem, batch_size=batch_size, shuffle=shuffle, window=window, rtrl=rtrl)
    rules = _watchers(stop, "stop")
    optimizer = optimizer or Automatic(0.0 if rules else None)
    affordable = 10**10 // (len(snapshot.wiring.sources) * problem.patterns.rows)
    limit = min(max(affordable, 10_000 if rules else 1000), 10_000) if epochs is None else epochs
    if epochs is None and not rules:
        rules = [SlowProgress(), *([Patience()] if held else [])]
    job = _Job(optimizer, limit, rules, _watchers(callback, "callback"), progress)

    history, weights = _best_run(job, replace(problem, seed=seed, trained=trained), restarts)
    net.weights = weights
    if isinstance(net, Network) and history.kept:
        net.graph["trained"] = cost if isinstance(cost, str) else "custom"
    return history


@dataclass(frozen=True)
class _Job:
    optimizer: Optimizer
    epochs: int
    rules: list[Watcher]
    callbacks: list[Watcher]
    bar: bool

    def run(self, problem: Problem, weights: np.ndarray) -> tuple[History, np.ndarray]:
        problem = hurried(problem, weights)
        progress, bar = Progress(problem.largest_error, weights), _Bar(self.bar, self.epochs)
        history, held = progress.history, problem.validation and problem.on(problem.validation)
        start = last = best = _first_point(problem, weights)
        least = math.inf

        def report(point: Point) -> None:
            nonlocal last, best, least
            score = held.evaluate(point.weights, False).cost if held else point.cost
            progress.weights, last = point.weights.copy(), point
            history.validation += [score] if held else []
            history.cost.append(point.cost)
            progress.lowest.append(min([point.cost, *progress.lowest[-1:]]))
            if score < least:
                best, least, history.kept = point, score, progress.epoch
            bar.show(progress)
            for callback in self.callbacks if progress.epoch else ():
                callback(progress)
            for rule in self.rules:
                if reason := rule(progress):
                    raise Stop(reason if isinstance(reason, str) else "a stopping rule was met")
            if progress.epoch >= self.epochs:
                raise Stop("the epochs ran out")

        try:
            report(start)
            with np.errstate(all="ignore"):
                self.optimizer.minimize(problem, start, report)
            history.reason = "the optimizer converged"
        except Stop as stop:
            history.reason = str(stop)
        except KeyboardInterrupt:
            history.reason = INTERRUPTED
        finally:
            bar.close()
        if not held and history.reason != INTERRUPTED and self.optimizer.keeps_last(start, last):
            best, history.kept = last, history.epochs
        return history, best.weights


def hurried(problem: Problem, weights: np.ndarray) -> Problem:
    """Count a loop that is very slow to settle as unstable, unless it starts that way.

    That bounds the time of a step, and keeps the network off the very edge of stability.
    """
    if not problem.snapshot.ready(problem.cost)[0].layout.loops:
        return problem
    snapshot = problem.snapshot
    settling = snapshot.settling._replace(steps=_SETTLING_STEPS)
    quick = replace(
        problem,
        snapshot=Snapshot(
            snapshot.wiring, snapshot.gains, snapshot.dtype, settling, snapshot.plans
        ),
    )
    return quick if quick.evaluate(weights).cost < math.inf else problem


def _first_point(problem: Problem, weights: np.ndarray) -> Point:
    """The point that training starts from. Here a failure cannot be taken back, so it is raised."""
    point = problem.evaluate(weights, False)
    if point.cost < math.inf:
        return point
    problem.patterns.map(totals, problem.at(weights), problem.cost, False, True)
    raise NumericalError(
        "the cost overflows at the starting weights: scale the data down, or start from smaller "
        "weights with randomize(scale=...)"
    )


def _best_run(job: _Job, problem: Problem, restarts: int) -> tuple[History, np.ndarray]:
    start = problem.snapshot.weights
    if restarts == 1:
        return job.run(problem, start)
    import joblib

    def score(run: tuple[History, np.ndarray]) -> float:
        return (run[0].validation or run[0].cost)[run[0].kept]

    tasks = [joblib.delayed(job.run)(problem, start)]
    for seed in np.random.default_rng(problem.seed).integers(2**31, size=restarts - 1).tolist():
        tasks.append(joblib.delayed(_restart)(job, replace(problem, seed=seed, trained=False)))
    runs = []
    try:
        for run in filter(None, joblib.Parallel(return_as="generator")(tasks)):
            runs.append(run)
            if run[0].reason == INTERRUPTED:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        if not runs:
            raise
        min(runs, key=score)[0].reason = INTERRUPTED
    return min(runs, key=score)


def _restart(job: _Job, problem: Problem) -> tuple[History, np.ndarray] | None:
    weights = random_weights(problem.snapshot.wiring, problem.seed)
    return job.run(problem, weights) if problem.evaluate(weights, False).cost < math.inf else None


class _Bar:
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


def _watchers(given: Any, name: str) -> list[Watcher]:
    watchers = list(given) if isinstance(given, Iterable) else [given]
    if not all(callable(watcher) and not isinstance(watcher, type) for watcher in watchers):
        raise ValueError(f"{name}={given!r}: give a function of the progress, or a list of them")
    return watchers


def _check_options(snapshot: Snapshot, optimizer: Any, penalty: Any, window: Any) -> None:
    if not len(snapshot.wiring.free_edges):
        raise NetworkError("the network has no free weight to train: add a trainable gain")
    if optimizer is not None:
        check_optimizer("optimizer", optimizer)
    if not isinstance(penalty, Penalty | None):
        raise ValueError(f"penalty={penalty!r}: give an object such as penalties.Exponential(0.1)")
    if window is not None and not snapshot.wiring.delays:
        raise ValueError("window and rtrl are for networks with delays: leave them out")


def _check_state(snapshot: Snapshot, rtrl: bool) -> None:
    wiring = snapshot.wiring
    if rtrl:
        raise ValueError("rtrl starts from the delays' initial values: leave out state or rtrl")
    for u, v in (wiring.edge(edge) for edge in wiring.delays if wiring.free[edge] >= 0):
        raise ValueError(
            f"state replaces the initial value of the delay {u!r} -> {v!r}, which then cannot be "
            "trained: leave out state, or set that delay's trainable to False"
        )
