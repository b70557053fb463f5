import numpy as np
import oracle
import pandas as pd
import pytest
from sklearn import datasets

import flowgraph as fg
from flowgraph.structure import candidates

XOR, PARITY = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


def outputs(record, x):
    return fg.forward(record.network, x).outputs


def wave(count, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, 2))
    d = np.sin(3 * x[:, :1]) + x[:, 1:] ** 2 + noise * rng.normal(size=(count, 1))
    return x * [1e4, 1e-3] + [5e4, 0], 100 * d + 7000


@pytest.mark.parametrize("seed", range(2))
def test_two_spirals_are_solved_by_a_cascade(seed):
    k = np.arange(97)
    arm = (6.5 * (104 - k) / 104 * [np.sin(k * np.pi / 16), np.cos(k * np.pi / 16)]).T
    x, d = np.vstack([arm, -arm]), np.repeat([1, 0], 97)
    grown = fg.cascade_correlation(x, d, seed=seed)
    net, units = grown.network, fg.edits.hidden_units(grown.network)
    assert abs(oracle.outputs(net, x).ravel() - d).max() < 0.4 and len(units) <= 15
    for place, unit in enumerate([*units, "o1"]):
        assert set(net.pred[net.sum_of(unit)]) == {fg.BIAS, "x1", "x2", *units[:place]}
    assert (grown.size[-1], grown.hidden[-1]) == (len(net.weights), len(units))
    assert grown.cost[-1] == pytest.approx(fg.gradient(net, x, d, cost="logistic").cost)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (-0.5, 0.5), (3, 700)])
@pytest.mark.parametrize("cost", [None, "quadratic"])
def test_outputs_are_on_the_scale_of_the_targets(low, high, cost):
    d = np.where(PARITY, high, low)
    grown = fg.cascade_correlation(XOR, d, cost=cost)
    np.testing.assert_allclose(outputs(grown, XOR).ravel(), d, atol=0.4 * (high - low))


def test_one_hot_targets_give_probabilities():
    x, labels = datasets.load_wine(return_X_y=True)
    train, _, (x, d) = fg.prepare.split(x, fg.prepare.one_hot(labels), 0.7, 0)
    p = outputs(fg.cascade_correlation(*train), x)
    np.testing.assert_allclose(p.sum(axis=1), 1)
    assert np.mean(p.argmax(axis=1) == d.argmax(axis=1)) > 0.9


def test_regression_on_unscaled_data_stops_short_of_the_noise():
    (x, d), (new_x, new_d) = wave(400, 0.1), wave(400, 0.0, seed=1)
    grown = fg.cascade_correlation(x, d)
    assert grown.reason == "more units did not help"
    assert np.std(outputs(grown, new_x) - new_d) < 10  # the noise that it was trained with
    assert grown.cost[grown.kept] == pytest.approx(fg.gradient(grown.network, x, d).cost)


def test_a_few_noisy_points_are_not_interpolated():
    assert len(fg.cascade_correlation(*wave(14, 0.3)).network.weights) <= 14


def test_the_best_stage_on_the_validation_set_is_kept():
    held = wave(100, 0.3, seed=1)
    grown = fg.cascade_correlation(*wave(100, 0.3), validation=held)
    assert 0 < grown.kept == np.argmin(grown.validation) < grown.hidden[-1]
    assert min(grown.validation) == pytest.approx(fg.gradient(grown.network, *held).cost)
    lines = grown.plot().axes[0].lines
    assert [list(line.get_xdata()) for line in lines[:2]] == [grown.size] * 2


def test_masked_targets_do_not_count():
    x, d = np.vstack([XOR, XOR]), np.append(PARITY, [np.nan] * 4)
    grown = fg.cascade_correlation(x, d, mask=np.isfinite(d))
    assert outputs(grown, XOR).round().ravel().tolist() == PARITY.tolist()


def test_a_cost_of_ones_own():
    cost = fg.Cost(lambda o, d: (o - d) ** 4, lambda o, d: 4 * (o - d) ** 3)
    grown = fg.cascade_correlation(XOR, PARITY, cost=cost, hidden=2)
    np.testing.assert_allclose(outputs(grown, XOR).ravel(), PARITY, atol=0.1)


def test_frames_lend_their_names():
    frame = pd.DataFrame({"h1": XOR[:, 0], "b": XOR[:, 1], "same": 5.0, "odd": PARITY == 1})
    grown = fg.cascade_correlation(frame[["h1", "b", "same"]], frame["odd"])
    assert (grown.network.inputs, grown.network.outputs) == (["h1", "b", "same"], ["odd"])
    assert outputs(grown, frame[["same", "b", "h1"]]).round().ravel().tolist() == PARITY.tolist()


def test_the_seed_decides_and_the_data_are_left_alone():
    x, d = wave(50, 0.0)
    a, b, c = (fg.cascade_correlation(x, d, hidden=1, seed=seed) for seed in (1, 1, 2))
    assert a.network.weights.tolist() == b.network.weights.tolist() != c.network.weights.tolist()
    assert a.reason == "the units ran out"
    np.testing.assert_equal((x, d), wave(50, 0.0))


def test_the_score_is_the_share_of_the_error_that_a_refit_removes(monkeypatch):
    monkeypatch.setattr(candidates, "_RIDGE", 0.0)
    features, d, units = np.random.default_rng(0).normal(size=(3, 30, 2))
    known = np.column_stack([np.ones(30), features])
    fits = [known, *(np.column_stack([known, unit]) for unit in units.T)]
    first, *left = (np.linalg.lstsq(fit, d)[1].sum() for fit in fits)
    score = candidates.Correlation(features, d, np.ones(30))
    np.testing.assert_allclose(score(units)[0], 1 - np.array(left) / first)
    cost = fg.Cost(lambda o, _: score(o)[0].sum(), lambda o, _: score(o)[1])
    pool = candidates.layer(np.arange(6.0).reshape(3, 2) / 6, "tanh")
    assert fg.check_gradient(pool, features, d, cost=cost).error < 1e-6


def test_ctrl_c_returns_the_stages_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(fg.optimizers.Adam, "change", interrupt)
    grown = fg.cascade_correlation(XOR, PARITY)
    assert (grown.reason, grown.hidden, len(grown.network.weights)) == ("interrupted", [0], 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": XOR[None]}, "a row for each pattern"),
        ({"x": XOR[:0]}, "at least one"),
        ({"x": XOR * [1, np.nan]}, "x holds nan at pattern 0, column 1"),
        ({"d": PARITY[:3]}, r"d has shape \(3,\)"),
        ({"d": list("abba")}, "text encoded"),
        ({"d": 2 * PARITY, "cost": "logistic"}, "takes probabilities"),
        ({"cost": "hinge"}, "use quadratic"),
        ({"validation": XOR}, "validation must be"),
        ({"hidden": -1}, "hidden=-1"),
        ({"candidates": 0}, "candidates=0"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fg.cascade_correlation(**{"x": XOR, "d": PARITY} | options)


@pytest.mark.parametrize(
    "d", [[0, 1, 1, 0], [-1, 1, 1, -1], [[1, 0], [0, 1], [0, 1], [1, 0]], [0.5, 2, 3, 0]]
)
def test_a_grown_network_can_be_pruned_with_no_options(d):
    x = [[0, 0], [0, 1], [1, 0], [1, 1]]
    net = fg.cascade_correlation(x, d).network
    outputs = fg.forward(fg.prune(net, x, d).network, x).outputs
    assert abs(outputs - np.reshape(d, (4, -1))).max() < 0.5


@pytest.mark.parametrize("signal", [0, 3])
def test_noise_in_the_classes_is_not_fitted(signal):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 6))
    grown = fg.cascade_correlation(x, signal * x[:, 0] > rng.logistic(size=150))
    assert grown.kept == 0 < grown.hidden[-1] and grown.reason == "more units did not help"
