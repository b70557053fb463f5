"""Normalisation, targets, splits and the other kinds of unit."""

import math

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_matrix
from scipy.special import softmax

import flowgraph as fg


def normalized(x, **options):
    net = fg.prepare.normalize(fg.layered([np.shape(x)[1], 1]), x, **options)
    signals = fg.forward(net, x)
    return np.column_stack([signals[node, "normalized"] for node in net.inputs])


@pytest.mark.parametrize("decorrelate", [False, True])
def test_a_constant_column_becomes_zero_and_a_tiny_one_still_scales(decorrelate):
    x = np.column_stack([[0.1] * 3, [1e-12, 2e-12, 3e-12], [0] * 3, [0.3, 0.1 + 0.2, 0.3]])
    expected = np.outer([-1, 0, 1], [0, 1.5**0.5, 0, 0])
    assert_allclose(normalized(x, decorrelate=decorrelate), expected, atol=1e-12)


def test_decorrelation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 3)) @ rng.normal(size=(3, 3)) * [1e3, 1, 1e-3] + 7
    z = normalized(x, decorrelate=True)
    assert_allclose(z.T @ z / 50, np.eye(3), atol=1e-9)
    assert_allclose(z.mean(axis=0), 0, atol=1e-9)
    assert abs(normalized(x[:, [0, 0, 1]], decorrelate=True)).max() < 5


def test_normalizing_adds_no_free_weight_and_leaves_its_argument_alone():
    net, x = fg.topologies.fully_recurrent(2, 3, 1), np.arange(24.0).reshape(3, 4, 2) ** 2
    outer = fg.prepare.normalize(net, x)
    oracle.same_graph(net, fg.topologies.fully_recurrent(2, 3, 1))
    assert_array_equal(outer.weights, net.weights)
    scaled = (x - x.mean(axis=(0, 1))) / x.std(axis=(0, 1))
    assert_allclose(fg.forward(outer, x).outputs, fg.forward(net, scaled).outputs)
    with pytest.raises(fg.NetworkError, match="normalized already"):
        fg.prepare.normalize(outer, x)


def test_a_split_keeps_pairs_together_and_loses_nothing():
    frame = pd.DataFrame({"a": range(135)}, index=range(135, 0, -1))
    parts = fg.prepare.split(frame, frame["a"].to_numpy() * 2)
    assert [len(x) for x, _ in parts] == [94, 14, 27]
    assert all((x["a"] * 2 == d).all() for x, d in parts)
    assert sorted(pd.concat([x for x, _ in parts])["a"]) == list(range(135))
    assert fg.prepare.split(range(10), range(10), shuffle=False)[1] == ([7], [7])
    with pytest.raises(ValueError, match="shares"):
        fg.prepare.split([1], [1], 70, 10)


def test_labels_outside_the_classes_are_refused():
    assert fg.prepare.one_hot(pd.Series(["b"]), ["b", "a"]).tolist() == [[1, 0]]
    for labels, classes in (["c"], ["a", "b"]), ([1.0, np.nan], None), (["a", None], None):
        with pytest.raises(ValueError, match="label"):
            fg.prepare.one_hot(labels, classes)


def test_polynomial_terms():
    net = oracle.build("abc", "y")
    terms = fg.units.add_polynomial(net, list("abc"), 3)
    values, signals = {"a": 2, "b": 3, "c": 5}, fg.forward(net, [2, 3, 5])
    assert len(terms) == 19
    assert all(signals[term] == math.prod(values[f] for f in term[1:]) for term in terms[3:])


@pytest.mark.parametrize("count", [2, 3, 7])
def test_softmax_outputs_are_stable_and_take_the_softmax_cost(count):
    logits, net = (oracle.build(range(count), range(count)) for _ in range(2))
    fg.units.add_softmax(net)
    x = np.random.default_rng(0).normal(size=(6, count)) * [[1], [1], [1], [30], [1e3], [1e3]]
    assert_allclose(fg.forward(net, x).outputs, softmax(x, axis=1), atol=1e-12)
    d = np.eye(count)[[0] * 6]
    a, b = (fg.gradient(n, x, d, cost="softmax", inputs=True) for n in (net, logits))
    assert a.cost == pytest.approx(b.cost)
    assert_allclose(a.inputs, b.inputs, atol=1e-12)


def test_a_radial_unit_learns_its_centre_and_width():
    net = oracle.build("ab", "r")
    with pytest.raises(fg.NetworkError, match="'r' is in use"):
        fg.units.add_radial(net, "r", ["a", "b"], [0, 0], 1)
    net.remove_node("r")
    fg.units.add_radial(net, "r", ["a", "b"], [0, 0], 1)
    net.add_output("r")
    x = np.random.default_rng(0).normal(size=(100, 2))
    fg.train(net, x, np.exp(-((x - [0.5, -0.3]) ** 2).sum(axis=1) / 4))
    assert_allclose(sorted(abs(net.weights)), [0.3, 0.5, 0.5], atol=1e-5)


def test_a_sparse_matrix_is_split_like_an_array():
    x = np.eye(10)
    for (a, _), (b, _) in zip(*(fg.prepare.split(m, x) for m in (x, coo_matrix(x)))):
        assert_array_equal(a, b.toarray())
