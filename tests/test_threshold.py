"""The upstart and tiling algorithms fit any consistent set of binary patterns."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import flowgraph as fg
from flowgraph import tiling, upstart
from flowgraph.structure import threshold

both = pytest.mark.parametrize("grow", [upstart, tiling])


def table(bits):
    return np.array([*itertools.product([0, 1], repeat=bits)])


def assert_fits(grown, x, d):
    assert (grown.reason, grown.cost[grown.kept]) == ("the training set is fitted", 0)
    assert_array_equal(fg.forward(grown.network, x).outputs.ravel(), np.ravel(d))
    assert grown.size[grown.kept] == len(grown.network.weights)


@pytest.mark.parametrize("bits", range(2, 8))
def test_parity_takes_as_many_units_as_bits(bits):
    x = table(bits)
    tree, layers = upstart(x, d := x.sum(axis=1) % 2), tiling(x, d)
    assert_fits(tree, x, d)
    assert_fits(layers, x, d)
    assert tree.hidden[-1] == len(fg.edits.hidden_units(tree.network)) == bits - 1
    assert layers.hidden == [0, bits]


@both
def test_random_targets_are_fitted(grow):
    rng = np.random.default_rng(0)
    x = rng.permutation(table(7))[:80]
    assert_fits(grow(x, d := rng.integers(2, size=(80, 2))), x, d)


@both
def test_growth_ends_even_if_training_finds_nothing(grow, monkeypatch):
    """The papers' proofs, on every function of three bits."""
    monkeypatch.setattr(threshold, "_STEPS", [])
    for d in table(8):
        assert_fits(grown := grow(table(3), d), table(3), d)
        assert grow is upstart or (np.diff(grown.cost) < 0).all()


@both
def test_any_two_values_and_names_serve(grow, tmp_path):
    x = pd.DataFrame({"h1": [-5, -5, 30, 30, 30], "b": [0.1, 0.2, 0.1, 0.2, 0.2], "same": 7})
    d = pd.DataFrame({"odd": [-1, 1, 1, -1, -1], "yes": True})
    assert_fits(grown := grow(x, d), x, d.astype(float))
    assert (grown.network.inputs, grown.network.outputs) == ([*x], [*d])
    fg.save(grown.network, tmp_path / "net.json")
    assert_array_equal(fg.forward(fg.load(tmp_path / "net.json"), x).outputs, d.astype(float))
    assert_array_equal(grow(x, d).network.weights, grown.network.weights)


@both
def test_the_best_stage_is_kept_if_the_units_run_out(grow):
    x = table(5)
    grown = grow(x, d := x.sum(axis=1) % 2, hidden=2)
    assert grown.reason == "the units ran out" and max(grown.hidden) <= 2
    assert (fg.forward(grown.network, x)["o1"] != d).sum() == min(grown.cost) > 0


@both
@pytest.mark.parametrize(
    ("x", "d", "message"),
    [
        ([[0], [1], [0]], [0, 1, 1], "patterns 0 and 2 have the same inputs"),
        ([[0], [1], [2]], [0, 1, 1], "column 'x1' of x holds 0, 1 and 2"),
        (table(2), [0, 0.5, 1, 1], "column 'o1' of d"),
        ([[0], [np.nan]], [0, 1], "nan"),
    ],
)
def test_other_patterns_are_refused(grow, x, d, message):
    with pytest.raises(ValueError, match=message):
        grow(x, d)


@both
def test_units_with_many_inputs_learn_too(grow):
    rng = np.random.default_rng(0)
    x, d = rng.integers(2, size=(200, 150)), rng.integers(2, size=200)
    assert_fits(grown := grow(x, d), x, d)
    assert grown.hidden[-1] <= 3
