"""Pruning (section C1.2.6.3): cut the least important weights, retrain, and repeat."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from numpy.typing import ArrayLike

from flowgraph.edits import hidden_units
from flowgraph.errors import NumericalError
from flowgraph.graph.settings import spread
from flowgraph.history import INTERRUPTED, Record
from flowgraph.network import Network
from flowgraph.penalties import Penalty
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot, totals
from flowgraph.structure.retraining import Retraining, likely_cost
from flowgraph.structure.saliency import METHODS
from flowgraph.structure.search import Search, Stage
from flowgraph.support.ranges import WHOLE, check
from flowgraph.training.baseline import FITTED, beats, constant_costs, unexplained
from flowgraph.training.loop import train
from flowgraph.training.marquardt import MAX_WEIGHTS

_TOLERANCE = 0.1
_RELIABLE = 200  # held-out rows, from which their verdict is enough by itself
_EXACT = 1e-5  # a cost this far below that of a constant output is as good as 0


def prune(
    net: Network,
    x: ArrayLike,
    d: ArrayLike,
    *,
    cost: str | Cost | None = None,
    mask: ArrayLike | None = None,
    penalty: Penalty | None = None,
    validation: Sequence[Any] | None = None,
    method: str | None = None,
    size: float | None = None,
    tolerance: float | None = None,
    epochs: int = 100,
    **options: Any,
) -> Record:
    """Cut a network's least important weights, with retraining between cuts.

    A branch that is cut is gone from the graph, as is all that `edits.simplify` finds after it.
    Tied gains go together. Frozen gains, constants such as a time constant, and weights whose
    bounds exclude 0 are never cut. A network whose cost is not yet under half of a constant
    output's is trained first. `net` is left alone, and Ctrl-C returns the smallest network so far.

    Parameters
    ----------
    cost : str or Cost, optional
        By default the built-in one that the network fits the data under, or else "quadratic".
    x, d, mask, penalty, validation
        As for `train`, but with no state. Without a penalty or an optimizer, retraining keeps up
        the weight decay that the network was trained with, as measured from its gradient.
    method : {"magnitude", "skeletonization", "obd", "obs"}, optional
        Cut the smallest weights, whole hidden units, or by optimal brain damage or optimal brain
        surgeon. "obs" takes up to 5,000 free weights. The default is "obd" while the Hessian
        would take over about a second, and then "obs".
    size : int or float, optional
        Stop at this many free weights or fewer. A float up to 1 is a share of those in `net`.
    tolerance : float, optional
        Take back any cut that leaves the cost more than this share above its first value. That is
        the validation cost, or else the training cost. Without `size`, the default is 0.1.
        The cost may never rise more than halfway to that of a constant output. A validation set
        of under 200 rows is not trusted alone, so the training cost is then limited too.
    epochs : int
        The most epochs after each cut. With 0 there is no training at all.
    **options
        Other arguments for `train`, such as `optimizer`, `batch_size` and `seed`.

    Returns
    -------
    Record
        Its first stage is the whole network, and its last is the result.

    Raises
    ------
    ValueError
        If there is no `size`, and the network does no better than a constant output on the
        training set. Any other run that ends no better than a constant gives a warning, unless
        `size` has room for no more than a bias for each output.

    Examples
    --------
    >>> import numpy as np
    >>> import flowgraph as fg
    >>> x = np.random.default_rng(0).normal(size=(50, 4))
    >>> pruned = prune(fg.layered([4, 1]), x, 3 * x[:, 1] - x[:, 3]).network
    >>> {u: round(w, 6) for u, _, w in pruned.in_edges(pruned.sum_of("o1"), "weight")}
    {'x2': 3.0, 'x4': -1.0}
    """
    count = len(Snapshot.of(net).weights)
    target = _target(size, count)
    _check_options(method, count, tolerance, epochs, validation, options)
    cost = likely_cost(net, x, d, mask) if cost is None else cost
    job = Retraining(x, d, cost, mask, validation, penalty, options)

    record = Record(net := net.copy())
    try:
        if isinstance(penalty, Penalty) and isinstance(penalty.strength, Mapping):
            spread(Snapshot.of(net).wiring, penalty.strength, "strength", 0.0)  # checks the keys
        job.train(net, 0)
        if epochs and unexplained(job.problem(net), net.weights) >= FITTED:
            job.train(net, None)
    except KeyboardInterrupt:
        record.reason = INTERRUPTED
    _note(record, whole := Stage(net, job.problem(net)))
    if record.reason:
        return record
    if (held := whole.problem.validation) is not None and whole.costs[-1] == math.inf:
        held.map(totals, whole.problem.snapshot, cost, False, True)
        raise NumericalError("the validation cost overflows: scale that data down")
    if size is None and tolerance is None:
        tolerance = _TOLERANCE
    try:
        constants = constant_costs(whole.problem)
        if size is None and not beats(whole.costs[0], constants[0]):
            raise ValueError(
                f"under the {job.cost_name} cost the network does no better than a constant "
                f"output ({whole.costs[0]:.4g} against {constants[0]:.4g}), so every weight would "
                "go: pass the cost that it was trained with, train it on this data, or give a size"
            )
        limit = _limit(whole.costs[-1], constants[-1], tolerance)
        ceiling = _training_limit(whole, constants[0], tolerance)
        job = job.keeping_decay(net) if epochs else job
        for stage in Search(job, method, target, limit, ceiling, constants[-1], epochs).stages(net):
            _note(record, stage)
        if record.size[-1] <= target:
            record.reason = "the size was reached" if size is not None else "no weight is left"
        elif method == "skeletonization" and not record.hidden[-1]:
            record.reason = "no hidden unit is left"
        else:
            record.reason = "no further cut is tolerated"
    except KeyboardInterrupt:
        record.reason = INTERRUPTED
        return record
    last = (record.validation or record.cost)[-1]
    if not beats(last, constants[-1]) and (size is None or target > len(net.outputs)):
        warnings.warn(
            f"the pruned network does no better than a constant output ({last:.4g} against "
            f"{constants[-1]:.4g}): keep more weights, or start from a network that fits better",
            stacklevel=2,
        )
    return record


def _note(record: Record, stage: Stage) -> None:
    record.add(stage.size, len(hidden_units(stage.net)), *stage.costs)
    record.network, record.kept = stage.net, len(record.size) - 1


def _limit(first: float, constant: float, tolerance: float | None) -> float:
    """The highest cost that is tolerated."""
    if tolerance is None:
        return math.inf
    return max(first + tolerance * abs(first), _EXACT * constant if first >= 0 else -math.inf)


def _training_limit(whole: Stage, constant: float, tolerance: float | None) -> float:
    """A few held-out rows can miss great harm. The training cost may lose only the fitted noise."""
    held = whole.problem.validation
    if held is None or held.rows >= _RELIABLE:
        return math.inf
    noise = min(whole.size / whole.problem.targets, 1 / 2)
    return _limit(whole.costs[0] + abs(whole.costs[0]) * noise / (1 - noise), constant, tolerance)


def _target(size: Any, count: int) -> int:
    if size is None:
        return 0
    if isinstance(size, Integral) and int(size) >= 0:
        return int(size)
    if isinstance(size, Real) and 0 <= float(size) <= 1:
        return math.floor(round(float(size) * count, 9))
    raise ValueError(f"size={size!r}: use a whole number of free weights, or a share from 0 to 1")


def _check_options(
    method: Any, count: int, tolerance: Any, epochs: Any, validation: Any, options: dict[str, Any]
) -> None:
    if method not in (None, *METHODS):
        raise ValueError(f"method={method!r}: use one of {', '.join(METHODS)}")
    if method == "obs" and count > MAX_WEIGHTS:
        raise ValueError(
            f"method='obs' takes up to {MAX_WEIGHTS:,} free weights, but the network has "
            f"{count:,}: use method='obd', at least down to that size"
        )
    states = validation[3:] if isinstance(validation, tuple | list) else ()
    if "state" in options or any(state is not None for state in states):
        raise ValueError("prune takes no state, as cuts change the delays: mask the first steps")
    for name in options.keys() - inspect.signature(train).parameters.keys():
        raise TypeError(f"neither prune nor train has an argument {name!r}")
    check("tolerance", 0 if tolerance is None else tolerance, "0 <= x")
    check("epochs", epochs, WHOLE)
