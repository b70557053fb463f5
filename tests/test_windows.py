"""Updates within sequences, in compiled code, against the same updates made from Python."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import flowgraph as fg
from flowgraph.derivatives import sensitivities
from flowgraph.optimizers import Adam, GradientDescent
from flowgraph.penalties import Exponential
from flowgraph.training import passes


def network(resumed=False):
    net = fg.topologies.fully_recurrent(1, 3, 2)
    for edge in net.free_branches[1:6:4]:
        net.edges[edge].update(tie="t", weight=0.2)
    net.add_delay(net.outputs[0], "old", initial=1.0, trainable=not resumed)
    net.add_gain("old", net.outputs[1], 0.3, bounds=(0.29, 0.31))
    return net


@pytest.mark.parametrize("rtrl", [False, True])
@pytest.mark.parametrize(
    ("lengths", "window", "batch_size", "resumed"),
    [([23], 1, None, False), ([9, 2, 14, 5, 9], 4, 3, False), ([7] * 11, 3, None, True)],
)
def test_compiled_windows_match_pythons(rtrl, lengths, window, batch_size, resumed, monkeypatch):
    rng, results = np.random.default_rng(0), []
    x, d, mask = ([rng.random((n, width)) for n in lengths] for width in (1, 2, 2))
    state = fg.forward(network(), x).state if resumed else None
    options = {"window": window, "rtrl": rtrl, "batch_size": batch_size, "state": state}
    monkeypatch.setattr(sensitivities, "_PYTHON", 10**6)
    for barred in "_by_windows", "_compiled":
        with monkeypatch.context() as patch:
            patch.setattr(passes, barred, lambda *_: None)
            net, rule, penalty = network(resumed), Adam(0.01), Exponential(0.1)
            fg.train(net, x, d, mask=mask, optimizer=rule, penalty=penalty, epochs=2, **options)
        results.append(net.weights)
    assert_allclose(*results, rtol=1e-9)
    assert abs(results[0] - network(resumed).weights).max() > 0.01


@pytest.mark.parametrize("rtrl", [False, True])
def test_an_epoch_that_overflows_ends_training_as_it_does_in_python(rtrl, monkeypatch):
    x, ends = np.ones(3000), []
    for barred in "_by_windows", "_compiled":
        net = fg.filters.direct_form([1], [1, -0.5])
        with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
            patch.setattr(passes, barred, lambda *_: None)
            rule = GradientDescent(50.0)
            history = fg.train(net, x, -x, optimizer=rule, window=2, rtrl=rtrl, epochs=2)
        ends.append((history.reason, net.weights.tolist()))
    assert ends[0] == ends[1] and np.isfinite(ends[0][1]).all()
