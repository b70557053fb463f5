"""`train`: the one loop around every optimizer and every kind of network."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.errors import NetworkError
from flowgraph.fitting.starts import UNSETTLED, Starts, asks_for_fit
from flowgraph.graph.weights import random_weights
from flowgraph.history import INTERRUPTED, History
from flowgraph.network import Network
from flowgraph.penalties import Penalty
from flowgraph.program import Program, State, snapshot_of
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot, totals
from flowgraph.stopping import Patience, SlowProgress
from flowgraph.support.ranges import COUNT, WHOLE, check
from flowgraph.training.automatic import Automatic
from flowgraph.training.minimum import CONVERGED
from flowgraph.training.optimizer import Optimizer, check_optimizer
from flowgraph.training.problem import Problem, read_sets
from flowgraph.training.run import Training
from flowgraph.training.starts_last import StartsLast
from flowgraph.training.watching import Display, Watcher, watchers

_FEWEST, _MOST = 1000, 10_000  # the limits on the epochs, for large jobs and for small ones
_AFFORDABLE = 10**10  # branches times rows times epochs: some seconds


def train(
    net: Network | Program,
    x: ArrayLike,
    d: ArrayLike,
    *,
    cost: str | Cost = "quadratic",
    mask: ArrayLike | None = None,
    state: State | str | None = None,
    horizon: int | None = None,
    lookback: int | None = None,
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
    resume: History | None = None,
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
    x, d, cost, mask
        As for `gradient`.
    state : optional
        As for `gradient`, or "fit" to find a start for each sequence, which the history then has.
        In a dict, "fit" asks that for one node. The network needs no free weight for this.
    horizon, lookback : int, optional
        Lower the errors of the forecasts that `forecast` makes with these arguments.
    optimizer : Optimizer, optional
        One of `flowgraph.optimizers`, by default `Automatic()`.
    penalty : Penalty, optional
        One of `flowgraph.penalties`.
    validation : (x, d), (x, d, mask) or (x, d, mask, state), optional
        The network is left with the weights that did best on this set.
    epochs : int, optional
        The most epochs in this call, searches included. The default is 10,000, or down to 1,000
        for a large job without `stop`.
    stop : callable or list of them
        Rules from `flowgraph.stopping`, or your own. Without them or `epochs`, training stops
        when progress is slow, or when the validation cost has long stopped improving.
    callback : callable or list of them
        Called with the `Progress` after each epoch. The network then has that epoch's weights,
        and must not be changed.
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
    resume : History, optional
        Go on from that run with its optimizer's memory, and return a longer history. Pass the
        same kind of optimizer. The data, the weights and the wiring may have changed.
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

    if lookback is not None and horizon is None:
        raise ValueError("lookback is for forecasts: give a horizon too, or leave it out")
    patterns, held = read_sets(snapshot, (x, d, mask, state), validation, cost, horizon, lookback)
    if isinstance(patterns, Starts) and (batch_size or window):
        raise ValueError(
            "fitted states need the whole set at once: leave out batch_size and window"
        )
    if asks_for_fit(state) and isinstance(patterns, Starts):
        patterns = patterns.guessing(snapshot, getattr(resume, "state", None))
        if not len(snapshot.wiring.free_edges):
            return _starts_alone(snapshot.in_training().at(snapshot.weights), patterns)
        patterns = replace(patterns, hasty=epochs != 0)
    if not len(snapshot.wiring.free_edges):
        raise NetworkError("the network has no free weight to train: add a trainable gain")
    if state is not None or horizon is not None:
        _check_state(snapshot, asks_for_fit(state) or horizon is not None)
    problem = Problem(
        snapshot.in_training(),
        patterns,
        cost,
        penalty,
        held,
        batch_size,
        shuffle,
        window,
        rtrl,
        seed,
    )
    optimizer = optimizer or Automatic()
    if type(optimizer) is Automatic and asks_for_fit(state):
        optimizer = StartsLast(**vars(optimizer))
    _check_resume(resume, optimizer, restarts)
    rules, callbacks = watchers(stop, "stop"), watchers(callback, "callback")
    affordable = _AFFORDABLE // (len(snapshot.wiring.sources) * patterns.rows)
    limit = _MOST if rules else min(max(affordable, _FEWEST), _MOST)
    stalled = SlowProgress() if epochs is None and not rules else None
    rules += [Patience()] if stalled and held else []
    own = [w for w in callbacks + rules if not type(w).__module__.startswith("flowgraph.")]
    display = Display(net, snapshot, restarts > 1) if own else None
    epochs = limit if epochs is None else epochs
    job = Training(optimizer, epochs, rules, stalled, callbacks, display, progress)
    try:
        history, weights = _best_run(job, problem, restarts, resume)
        if display is not None and history.reason != INTERRUPTED:
            display.check()
        net.weights = weights
    except BaseException:
        if display is not None:
            display.restore()
        raise
    return history


def _best_run(
    job: Training, problem: Problem, restarts: int, earlier: History | None
) -> tuple[History, np.ndarray]:
    start = problem.snapshot.weights
    if restarts == 1:
        return job.run(problem, start, earlier)
    import joblib

    def score(run: tuple[History, np.ndarray]) -> float:
        return (run[0].validation or run[0].cost)[run[0].kept]

    tasks = [joblib.delayed(job.run)(problem, start)]
    for seed in np.random.default_rng(problem.seed).integers(2**31, size=restarts - 1).tolist():
        tasks.append(joblib.delayed(_restart)(job, replace(problem, seed=seed)))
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


def _restart(job: Training, problem: Problem) -> tuple[History, np.ndarray] | None:
    weights = random_weights(problem.snapshot.wiring, problem.seed)
    return job.run(problem, weights) if problem.evaluate(weights, False).cost < math.inf else None


def _check_resume(earlier: Any, optimizer: Optimizer, restarts: int) -> None:
    if earlier is None:
        return
    if not (isinstance(earlier, History) and earlier._checkpoint):
        raise ValueError(f"resume is a {type(earlier).__name__}: give a history from train")
    if (kind := earlier._checkpoint.kind) != optimizer.kind:
        raise ValueError(
            f"resume holds the memory of {kind}, which {optimizer.kind} cannot use: pass the same "
            "kind of optimizer, or leave out resume"
        )
    if restarts > 1:
        raise ValueError("resume goes on with one run: leave out restarts")


def _check_options(snapshot: Snapshot, optimizer: Any, penalty: Any, window: Any) -> None:
    if optimizer is not None:
        check_optimizer("optimizer", optimizer)
    if not isinstance(penalty, Penalty | None):
        raise ValueError(f"penalty={penalty!r}: give an object such as penalties.Exponential(0.1)")
    if window is not None and not snapshot.wiring.delays:
        raise ValueError("window and rtrl are for networks with delays: leave them out")


def _starts_alone(snapshot: Snapshot, starts: Starts) -> History:
    before = totals(snapshot, starts.data, "quadratic", False)[0]
    after = starts.map(totals, snapshot, "quadratic", False, True)[0][0]
    converged, reason = CONVERGED if starts.settled(snapshot) else (False, UNSETTLED)
    costs = [math.inf if math.isnan(before) else before, after]
    return History(costs, [], 1, reason, converged, state=starts.labelled(snapshot))


def _check_state(snapshot: Snapshot, fitted: bool) -> None:
    wiring = snapshot.wiring
    trained = [edge for edge in wiring.delays if wiring.free[edge] >= 0]
    for u, v in map(wiring.edge, () if fitted else trained):
        raise ValueError(
            f"state replaces the initial value of the delay {u!r} -> {v!r}, which then cannot be "
            "trained: leave out state, or set that delay's trainable to False"
        )
