"""Functions, parts, tables, clamps and freezing, used together."""

import math

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import flowgraph as fg
from flowgraph import Parameter, State, from_function

X = np.linspace(-1, 1, 7)


def run(net, x=X, **options):
    return fg.forward(net, x, **options).outputs


def biased(*sizes):
    (net := fg.layered(sizes)).randomize(1)
    return net


def test_a_part_comes_back_whatever_its_nodes_are_called():
    inner = biased(1, 3, 1)
    net = from_function(lambda x: inner(x) - inner(-x))
    for names in {fg.BIAS: "one"}, {"inner.h1": 7}, {n: k for k, n in enumerate(net)}:
        renamed = nx.relabel_nodes(net, names)
        assert_allclose(run(renamed), run(net))
        assert_allclose(run(renamed.parts["inner"]), run(inner))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: fg.analysis.continuous_time(net, 0.1), "rewired"),
        (lambda net: fg.unroll(net, 2), "unroll"),
        (lambda net: net.connect("x", "inner.h1", 1.0) or net, "'x' feeds"),
    ],
)
def test_a_part_that_is_no_longer_whole_is_refused(change, message):
    inner = biased(1, 3, 1)
    with pytest.raises(fg.NetworkError, match=message):
        change(from_function(lambda x: 2 * inner(x))).parts["inner"]


def test_a_part_outlasts_simplify_with_a_constant_input():
    inner = biased(1, 3, 1)
    for f in lambda x: x + inner(2.0), lambda x: inner(2.0) + inner(x):
        fg.edits.simplify(net := from_function(f))
        assert_allclose(run(net.parts["inner"]), run(inner))


def test_a_part_keeps_an_input_whose_links_are_gone():
    inner = biased(2, 1)
    inner.set_weight("x1", "o1", 0.0)
    fg.edits.simplify(net := from_function(lambda a, b: inner(a, b)))
    assert_allclose(run(net.parts["inner"], np.c_[X, -X]), run(inner, np.c_[X, -X]))


def test_a_part_that_is_pruned_away_leaves_the_others():
    a, b = biased(1, 1), biased(1, 2, 1)
    fg.edits.simplify(net := from_function(lambda x, k=0.0: k * a(x) + b(x)))
    assert_allclose(run(net.parts["b"]), run(b))
    with pytest.raises(fg.NetworkError, match="lost its output"):
        net.parts["a"]


def test_a_part_that_came_in_frozen_is_shared_when_it_thaws():
    (inner := biased(1, 3, 1)).freeze()
    net = from_function(lambda x: inner(x) - inner(-x))
    net.unfreeze("inner")
    net.randomize(2)
    assert len(net.weights) == 10
    assert_allclose(run(net), -run(net, -X))


def test_a_part_of_a_part_freezes_by_its_path():
    a = biased(1, 2, 1)
    b = from_function(lambda x, k=2.0, c=Parameter(3.0, trainable=False): k * a(x) + c)
    net = from_function(lambda x: b(x))
    net.freeze("b.a")
    assert net.weights.tolist() == [2]
    net.freeze("b")
    net.unfreeze("b")
    assert len(net.weights) == 8
    net.unfreeze("b.c")
    assert len(net.weights) == 9


def counted():
    links = {
        "source": "x",
        "target": list("hhgy"),
        "factor": [2, 3, 4, 1],
        "tie": [0, None, 0, None],
    }
    return fg.from_edges(links, ["x"], ["h", "g", "y"])


@pytest.mark.parametrize(
    ("net", "unit", "left"),
    [
        (fg.recurrent.lstm(1, 2, 1), "h1", 19),
        (counted(), "h", 3),
        (from_function(lambda x, z, k=2.0, b=1.0: np.tanh(k * x - z) - b * z), "y", 0),
    ],
)
def test_a_unit_freezes_with_its_helpers_and_thaws_without_its_wiring(net, unit, left):
    free = net.free_branches
    net.freeze(unit)
    assert len(net.weights) == left and "frozen" not in net.to_edges()
    net.unfreeze(unit)
    assert net.free_branches == free


@pytest.mark.parametrize(
    "more", [{}, {"factor": [2, 3]}, {"function": ["relu", None]}, {"delay": 2, "factor": [1, 2]}]
)
def test_parallel_links_name_no_one_weight(more):
    net = fg.from_edges({"source": "x", "target": "y", "weight": [2, 3]} | more, ["x"], ["y"])
    g, delay = fg.gradient(net, X, X), more.get("delay", 0)
    for call in (
        lambda: net.get_weight("x", "y", delay=delay),
        lambda: net.set_weight("x", "y", 1, delay=delay),
        lambda: g["x", "y", delay],
    ):
        with pytest.raises(fg.NetworkError, match=r"2 parallel links.*to_edges"):
            call()
    assert [g[branch] for branch in net.free_branches] == g.vector.tolist()
    net.freeze(("x", "y", delay))
    assert len(net.weights) == 1


@pytest.mark.parametrize("make", [lambda x, a: 2 * x, lambda x, a: a * x, lambda x, a: -np.exp(x)])
def test_every_use_of_a_variable_passes_through_its_node(make):
    def model(x, a=3.0):
        h = make(x, a)
        return h * x + h + np.sin(h) + x / h

    assert_allclose(run(from_function(model), clamp={"h": 2})[:, 0], 2.5 * X + 2 + math.sin(2))


def test_only_states_lag():
    def switch(u, q=State(-0.1, delay=0)):
        return {"q": np.tanh(3 * q + 2 * np.tanh(np.tanh(np.tanh(np.tanh(u)))))}

    assert run(from_function(switch), [3]).item() > 0.9
    power = from_function(lambda z, p=2.0: z**p)
    loop = from_function(lambda u, q=State(delay=0): {"q": u + 0.2 * power(q)})
    assert fg.analysis.lagging(loop) == ["q"]
    assert run(loop, [-1]).item() == pytest.approx(np.roots([0.2, -1, -1]).min())


def test_a_model_has_one_time_step():
    plant = from_function(lambda u, q=State(1.0): {"q": u - q}, dt=0.1)
    unit = fg.analysis.continuous_time(fg.layered([1, 1]), 0.5)
    from_function(lambda u, z=State(): {"z": plant(u)}, dt=0.1)
    with pytest.raises(fg.NetworkError, match=r"steps of 0\.1, in a model with dt=0\.5"):
        from_function(lambda u, z=State(): {"z": plant(u)}, dt=0.5)
    with pytest.raises(fg.NetworkError, match="one dt"):
        from_function(lambda u: unit(plant(u)))


def test_whole_numbers_divide_exactly():
    a, b = (n.ravel() for n in np.meshgrid(np.arange(-220.0, 221), [-49, 3, 7, 24, 49, 98, 107]))
    net = from_function(lambda a, b: (a // b, a % b, a // 49, a % -107))
    assert (run(net, np.c_[a, b]) == np.c_[a // b, a % b, a // 49, a % -107]).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda v: np.interp(v, [-1, 0.5, 2], [3, -1, 4]),
        lambda v: np.interp(v[0], [0, 1], np.stack([v[1], 2 * v[2]])),
        lambda v: (v > 0).astype(float) * (v[0] > 1).astype(float),
        lambda v: np.zeros_like(v[0]) + np.ones_like(v[1]) * v,
        lambda v: np.stack([np.any(v[:1]), np.all(v[1:2])]),
        lambda v: np.linalg.norm(v, keepdims=True)[0],
    ],
)
def test_more_of_numpy(f):
    x = np.random.default_rng(0).normal(0, 2, (20, 3))
    expected = np.array([np.ravel(f(row)) for row in x], float)
    assert_allclose(run(from_function(f, inputs={"v": 3}), x), expected)


def softplus(s):
    return math.log1p(math.exp(s))


def test_a_nonlinearity_that_calls_a_helper_is_compiled():
    assert fg.Nonlinearity("mish", lambda s: s * math.tanh(softplus(s)), softplus).compiled
    assert not fg.Nonlinearity("text", softplus, lambda s: float(str(float(s)))).compiled


@pytest.mark.parametrize("tie", [None, "k"])
@pytest.mark.parametrize("ends", [(range(9), 9), (0, range(1, 10))])
def test_randomize_allows_for_factors_as_from_edges_does(ends, tie):
    source, target = (np.broadcast_to(end, 9).tolist() for end in ends)
    links = {"source": source, "target": target, "factor": 100.0, "tie": tie}
    net = fg.from_edges(links, sorted({*source}), [9])
    net.randomize(3)
    limit = 1 / math.sqrt(1 + 100**2 * target.count(9))
    assert limit / 50 < abs(net.to_edges()["weight"]).max() <= limit


def test_labelled_weights_are_not_taken_by_position():
    pd = pytest.importorskip("pandas")
    net = from_function(lambda x, a=1.0, b=1.0: (a * x, b * x))
    net.weights = pd.Series({"a": 3.0, "b": 5.0})
    with pytest.raises(ValueError, match="labelled 'b' is at the place of a"):
        net.weights = pd.Series({"b": 5.0, "a": 3.0})


def test_a_model_of_rates_keeps_its_time_step_as_a_system():
    system = fg.analysis.state_space(from_function(lambda u, q=State(): {"q": u - q}, dt=0.1))
    assert system.dt == 0.1 and system.A.item() == pytest.approx(math.exp(-0.1))


def test_an_overflow_stays_in_its_own_node_of_an_onnx_model():
    runtime = pytest.importorskip("onnxruntime")
    from flowgraph.interop.onnx import export

    model = export(from_function(lambda a, b: (np.tanh(1 - np.exp(a)), np.tanh(1 - np.exp(b)))))
    x = np.float32([[100, 0]])
    (y,) = runtime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert_allclose(y, [[-1, 0]], atol=1e-6)


@pytest.mark.parametrize("node", ["q", "h", "inner.y", "r"])
def test_a_clamp_holds_through_a_runge_kutta_step(node):
    inner = from_function(lambda x: abs(x))

    def model(q=State(1.0), r=State(delay=0), z=State()):
        h = np.sqrt(q * q)
        return {"q": -q, "r": inner(h), "z": r, "y": z}

    outputs = fg.forward(from_function(model, dt=0.5), steps=3, clamp={node: 2}).outputs
    assert_allclose(outputs.ravel(), [0, 1, 2])


def test_a_nonlinearity_of_your_own_is_guarded_whatever_its_name_and_domain():
    cube = fg.Nonlinearity("cube", math.acosh, lambda s: 1 / math.sqrt(s * s - 1))
    step = fg.Nonlinearity("step", lambda s: 3 * s, lambda s: 3.0)
    net = from_function(lambda s: (np.where(s > 1, cube(s), 0), np.where(step(s), 1, 0)))
    assert_allclose(run(net, [0, 2]), [[0, 0], [math.acosh(2), 1]])


@pytest.mark.parametrize(
    "f",
    [
        lambda x, b=0.0: 1 / (1 + np.exp(-(x + b))),
        lambda x, b=0.0: 1 / (np.exp(2 * x - b) + 1),
        lambda x, b=0.0: np.exp(x + b) / (1 + np.exp(x + b)),
    ],
)
def test_a_logistic_that_is_written_out_is_one(f):
    net = from_function(f)
    assert_allclose(run(net)[:, 0], f(X))
    assert fg.gradient(net, [-1e4, 1e4], [0, 0]).vector.tolist() == [0]
    fg.train(net, np.zeros(10), [1] * 3 + [0] * 7, cost="logistic")
    assert run(net, [0]).item() == pytest.approx(0.3, abs=1e-4)


def test_time_constants_are_read_inside_a_part():
    timed = fg.analysis.continuous_time(fg.layered([1, 1]), 0.2, tau=3.0, train_tau=True)
    net = from_function(lambda x: 2 * timed(x))
    assert fg.analysis.time_constants(net) == pytest.approx({"timed.o1": 3})


def test_a_clamp_is_not_paired_against_its_index():
    pd = pytest.importorskip("pandas")
    net, x = from_function(lambda x: {"u": 2 * x}), pd.DataFrame({"x": [1.0, 2, 3]})
    assert run(net, x, clamp={"u": 5 * x.x}).ravel().tolist() == [5, 10, 15]
    with pytest.raises(ValueError, match="indexes of x and the clamp of 'u' disagree"):
        run(net, x[::-1], clamp={"u": x.x})
