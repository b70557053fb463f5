"""The laws that hold for every topology."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import flowgraph as fg
from flowgraph import branches, transforms
from flowgraph.nonlinearities import NONLINEARITIES
from flowgraph.running.costs import curvature_along
from flowgraph.running.snapshot import score
from flowgraph.testing import datasets, networks, problems

CLOSE = {"rtol": 1e-7, "atol": 1e-7}


@given(problems())
def test_signals_match_the_plain_evaluator(problem):
    net, x, _ = problem
    signals, expected = fg.forward(net, x), oracle.signals(net, x)
    assert_allclose(signals.outputs, oracle.outputs(net, x), **CLOSE)
    for node in net:
        assert_allclose(signals[node], expected[node], **CLOSE)


@given(problems())
def test_transposing_twice_restores_the_graph(problem):
    net, x, _ = problem
    linear = fg.linearize(net, fg.forward(net, x))
    assert set(linear.edges) == set(net.edges) and list(linear) == list(net)
    twice = fg.transpose(fg.transpose(linear))
    oracle.same_graph(twice, linear)
    assert twice.graph == linear.graph


@given(problems())
def test_the_transposed_network_is_the_adjoint(problem):
    net, x, v = problem
    linear = fg.linearize(net, fg.forward(net, x))
    u, reverse = np.cos(7 * x), (np.s_[:, ::-1] if net.sequential else np.s_[:])
    left = np.vdot(fg.forward(linear, u).outputs, v)
    right = np.vdot(u, fg.forward(fg.transpose(linear), v[reverse]).outputs[reverse])
    assert left == pytest.approx(right, rel=1e-7, abs=1e-7)


@given(problems())
def test_the_linearized_network_gives_the_increments(problem):
    net, x, _ = problem
    u = np.cos(7 * x)
    increments = fg.forward(fg.linearize(net, fg.forward(net, x)), u).outputs
    assert_allclose(increments, oracle.outputs(net, x + 1e-20j * u).imag * 1e20, **CLOSE)


@given(problems())
def test_literal_graphs_engine_and_numerical_derivative_agree(problem):
    net, x, d = problem
    y = fg.forward(net, x)
    reverse = np.s_[:, ::-1] if net.sequential else np.s_[:]
    back = fg.forward(fg.transpose(fg.linearize(net, y)), 2 * (y.outputs - d)[reverse])
    groups = oracle.free_groups(net)

    def rule(j, i):
        s_bar = back[i][reverse]
        return s_bar[:, 0].sum() if "delay" in net[j][i] else np.vdot(y[j], s_bar)

    literal = [sum(rule(j, i) for j, i in group) for group in groups]

    g = fg.gradient(net, x, d, inputs=True)
    assert g.cost == pytest.approx(((oracle.outputs(net, x) - d) ** 2).sum(), rel=1e-7)
    assert_allclose(g.vector, literal, **CLOSE)
    assert_allclose(g.vector, oracle.gradient(net, x, d), **CLOSE)
    assert_allclose([g[group[-1]] for group in groups], g.vector)
    assert_allclose(g.inputs, back.outputs[reverse], **CLOSE)
    assert_allclose(fg.gradient(net, x, d).vector, g.vector, rtol=1e-12, atol=1e-12)

    run = fg.backpropagate(net, x, d)
    for j, i in net.edges:
        if "weight" in net[j][i]:
            assert_allclose(run.derivative(j, i).sum(), rule(j, i), **CLOSE)


@given(problems().filter(lambda problem: problem[0].sequential))
def test_unrolling_keeps_outputs_and_gradients(problem):
    net, x, d = problem
    flat, rows = fg.unroll(net, x.shape[1]), len(x)
    assert not flat.sequential
    outputs = fg.forward(flat, x.reshape(rows, -1)).outputs
    assert_allclose(outputs.reshape(d.shape), fg.forward(net, x).outputs, **CLOSE)
    g, flat_g = fg.gradient(net, x, d), fg.gradient(flat, x.reshape(rows, -1), d.reshape(rows, -1))
    assert_allclose(np.sort(flat_g.vector), np.sort(g.vector), **CLOSE)
    for j, i in net.edges:
        if "weight" in net[j][i] and net[j][i].get("trainable", True):
            assert_allclose(flat_g[j if j is fg.BIAS else (j, 0), (i, 0)], g[j, i], **CLOSE)


@given(problems().filter(lambda problem: problem[0].sequential))
def test_a_backpropagation_network_unrolls_and_has_a_gradient_of_its_own(problem):
    net, x, d = problem
    back = fg.transpose(fg.linearize(net, fg.forward(net, x)))
    flat = fg.unroll(back, x.shape[1])
    outputs = fg.forward(flat, d.reshape(len(d), -1)).outputs
    assert_allclose(outputs.reshape(x.shape), fg.forward(back, d).outputs, **CLOSE)
    assert_allclose(fg.gradient(back, d, x).vector, oracle.gradient(back, d, x), **CLOSE)


@given(problems(), st.randoms())
def test_sequences_of_different_lengths_add_up(problem, random):
    net, x, d = problem
    if net.sequential:
        lengths = [random.randint(1, x.shape[1]) for _ in x]
        x, d = ([part[:n] for part, n in zip(array, lengths)] for array in (x, d))
    program = fg.compile(net)
    whole = program.gradient(x, d, inputs=True)
    parts = [program.gradient([a], [b], inputs=True) for a, b in zip(x, d)]
    assert whole.cost == pytest.approx(sum(part.cost for part in parts))
    assert_allclose(whole.vector, sum(part.vector for part in parts), rtol=1e-10, atol=1e-10)
    for k, outputs in enumerate(program.forward(x).outputs):
        assert_allclose(outputs, program.forward([x[k]]).outputs[0], rtol=1e-10, atol=1e-10)
        assert_allclose(whole.inputs[k], parts[k].inputs[0], rtol=1e-10, atol=1e-10)


@given(problems().filter(lambda problem: problem[0].sequential), st.integers(0, 5))
def test_a_sequence_continues_from_its_state(problem, cut):
    net, x, d = problem
    head = fg.gradient(net, x[:, :cut], d[:, :cut])
    tail = fg.forward(net, x[:, cut:], state=head.state)
    whole = fg.forward(net, x)
    assert_allclose(tail.state, whole.state, rtol=1e-12, atol=1e-12)
    for node in net:
        assert_allclose(tail[node], whole[node][:, cut:], rtol=1e-12, atol=1e-12)


@given(st.data(), networks())
def test_float32_follows_float64(data, net):
    x, d = data.draw(datasets(net, max_patterns=16))
    single, double = (fg.compile(net, dtype).gradient(x, d) for dtype in ("float32", "float64"))
    assert single.vector.dtype == np.float32
    scale = 1 + np.abs(double.vector).max(initial=0)
    assert_allclose(single.vector, double.vector, atol=2e-4 * scale)


@given(problems(max_nodes=5))
def test_check_gradient_passes(problem):
    assert fg.check_gradient(*problem).error < 1e-5


@given(networks(linear=True))
def test_a_linear_network_transposes_as_it_is(net):
    oracle.same_graph(fg.transpose(fg.transpose(net)), net)


@pytest.mark.parametrize("outputs", [1, 2])
def test_errors_have_the_shape_of_the_signals_for_a_single_pattern(outputs):
    run = fg.backpropagate(fg.layered([2, 2, outputs]), [0.5, 1.0], np.ones(outputs))
    assert run.errors["h1"].shape == run.signals["h1"].shape == ()


def _wrong_slope(self, signals):
    return self.function.slope(signals[self.target])


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (branches.Slope, "at", _wrong_slope),
        (branches.Slope, "at", lambda self, signals: 2 * self.function.slope(signals[self.source])),
        (branches.Cofactor, "at", lambda self, signals: signals[self.factors[0]]),
        (transforms, "_backward_in_time", lambda branch: branch),
    ],
)
def test_breaking_a_part_of_the_idea_breaks_the_gradient(owner, name, broken, monkeypatch):
    net = oracle.build("x", "p", ("x", "s", 0.7), ("s", "a", "sin"), ("s", "b", "z"))
    net.add_product("p", ["a", "b", "s"])
    x, d = np.array([[0.3], [0.9], [-0.5]]), np.ones((3, 1))
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises((AssertionError, TypeError)):
        assert_allclose(fg.gradient(net, x, d).vector, oracle.gradient(net, x, d))


@pytest.mark.parametrize("name", [n for n, f in NONLINEARITIES.items() if f.slope_at_output])
def test_the_slope_from_an_output_is_the_slope_from_its_sum(name):
    net, x = oracle.build("s", "y", ("s", "y", name)), np.arange(-7, 8) / 3.5
    x = x[np.isfinite(NONLINEARITIES[name](x)) & (x != 0), None]
    slopes = fg.linearize(net, fg.forward(net, x)).edges["s", "y"]["weight"]
    assert_allclose(fg.gradient(net, x, 1 + 0 * x, cost="given", inputs=True).inputs[:, 0], slopes)


def test_every_gradient_comes_from_the_one_rule(tmp_path):
    """In a copy of the package with the rule tripled, all the ways to a gradient triple."""
    shutil.copytree(Path(fg.__file__).parent, tmp_path / "flowgraph")
    rule = tmp_path / "flowgraph/engine/rule.py"
    rule.write_text(rule.read_text("utf-8").replace("y * s_bar", "3 * y * s_bar"), "utf-8")
    script = """if True:
        import numpy as np, flowgraph as fg
        net, x = fg.layered([16, 16, 2, 1], "identity"), np.ones((9, 16))
        result = [*fg.gradient(net, x, x[:, 0]).vector, *fg.gradient(net, x[0], [1]).vector]
        result += [*fg.derivatives.jacobian(net, x[:1]).ravel()]
        result += [*fg.backpropagate(net, x, x[:, 0]).derivative("x1", net.sum_of("h1"))]
    """
    exec(script, own := {})
    command = [sys.executable, "-c", script + "\n        print(*result)"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert_allclose(np.array(printed.split(), float), 3 * np.array(own["result"]), rtol=1e-9)


@pytest.mark.parametrize("cost", ["quadratic", "logistic", "softmax"])
def test_the_curvature_of_a_cost_is_the_derivative_of_its_errors(cost):
    o, d, mask, u = np.random.default_rng(0).random((4, 6, 3))
    ahead, behind = (score(cost, o + step * u, d, mask)[1] for step in (1e-5, -1e-5))
    assert_allclose(curvature_along(cost, o, d, mask, u), (ahead - behind) / 2e-5, atol=1e-8)


@pytest.mark.parametrize(
    ("net", "shape"),
    [
        (fg.topologies.fully_recurrent(1, 2, 1), (2_000_000, 1)),
        (fg.topologies.fully_recurrent(1, 5, 1), (20, 100_000, 1)),
        (fg.layered([1, 4, 4, 1]), (4_000_000, 1)),
    ],
)
def test_float32_sums_keep_their_accuracy_on_much_data(net, shape):
    x = np.full(shape, 0.5, "float32")
    single, double = (fg.compile(net, dtype).gradient(x, -x) for dtype in ("float32", "float64"))
    assert single.cost == pytest.approx(double.cost, rel=2e-6)
    assert_allclose(single.vector, double.vector, atol=3e-6 * abs(double.vector).max())
