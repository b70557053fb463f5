import numpy as np
import oracle
import pytest

import flowgraph as fg
from flowgraph.recurrent import discrete_time, lstm, lstm_from_torch, narx, symmetric, time_delay


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def layer(net, sources, lags, units, history):
    """The sums of some units at the last step of `history`, which maps sources to their pasts."""
    sums = []
    for total in map(net.sum_of, units):
        terms = [net[fg.BIAS][total]["weight"]]
        for source in sources:
            for lag in lags:
                tap = (source, "delay", lag) if lag else source
                past = history[source][-1 - lag] if lag < len(history[source]) else 0
                terms.append(net[tap][total]["weight"] * past)
        sums.append(sum(terms))
    return np.array(sums)


def test_figure_c1_2_17b():
    """Units 2 and 3 are discrete-time units, and unit 4 is instantaneous."""
    w = {(1, 2): 0.9, (3, 2): -1.1, (3, 3): 0.6, (4, 3): 1.3, (2, 4): -0.8}
    net = fg.Network()
    net.add_input(1)
    for unit in 2, 3, 4:
        net.add_unit(unit, "tanh", bias=None)
        net.add_output(unit)
    for (j, i), weight in w.items():
        net.connect(j, i, weight)
    before, timed = net.copy(), discrete_time(net, [2, 3], initial={2: 0.4, 3: -0.7})
    oracle.same_graph(net, before)

    x, d, y2, y3, expected = noise(8), noise(8, 3), 0.4, -0.7, []
    for value in x:
        y4 = np.tanh(w[2, 4] * y2)
        expected.append([y2, y3, y4])
        y2, y3 = np.tanh(w[1, 2] * value + w[3, 2] * y3), np.tanh(w[3, 3] * y3 + w[4, 3] * y4)
    np.testing.assert_allclose(fg.forward(timed, x).outputs, expected, atol=1e-14)

    # Figure C1.2.18(b): the unfolded network has the same gradient.
    g = fg.gradient(timed, x, d)
    unfolded = fg.gradient(fg.unroll(timed, 8), x[None], d.reshape(1, -1))
    for j, i in w:
        assert g[j, (i, "sum")] == pytest.approx(unfolded[(j, 0), ((i, "sum"), 0)])
    np.testing.assert_allclose(g.vector, oracle.gradient(timed, x[:, None], d))


def test_trained_initial_values_follow_the_other_weights():
    net = fg.topologies.fully_recurrent(1, 2, 1, delay=0)
    timed = discrete_time(net, ["h1", "h2"], initial={"h2": 0.5}, train_initial=True)
    np.testing.assert_array_equal(timed.weights, [*net.weights, 0, 0.5])


def test_symmetric_weights_stay_symmetric_and_sum_their_derivatives():
    net, x, d = symmetric(2, 2, 1), noise(4, 2), noise(4, 1)
    assert len(net.weights) == 3 * 3 + 3
    np.testing.assert_allclose(fg.gradient(net, x, d).vector, oracle.gradient(net, x, d), atol=1e-7)
    net.weights = noise(12)
    for a, b in ("h1", "h2"), ("h1", "o1"), ("h2", "o1"):
        assert net[a][b, "sum"]["weight"] == net[b][a, "sum"]["weight"]


def test_delay_lines_at_two_levels():
    net, x = time_delay([2, 3, 1], [2, [0, 4]]), noise(12, 2)
    hidden, expected = ["h1", "h2", "h3"], []
    history = {node: [] for node in net.inputs + hidden}
    for row in x:
        for node, value in zip(net.inputs, row):
            history[node].append(value)
        for node, value in zip(hidden, np.tanh(layer(net, net.inputs, range(3), hidden, history))):
            history[node].append(value)
        expected.append(layer(net, hidden, [0, 4], ["o1"], history))
    np.testing.assert_allclose(fg.forward(net, x).outputs, expected, atol=1e-14)
    assert len(net.weights) == 3 * 7 + 7


def test_narx_feeds_back_its_outputs():
    net, x = narx(1, 2, 1, [1, 2], 3), noise(10)
    history, hidden = {"x1": [], "o1": []}, ["h1", "h2"]
    biases = np.array([net[fg.BIAS][h, "sum"]["weight"] for h in hidden])
    for value in x:
        history["x1"].append(value)
        history["o1"].append(None)
        sums = layer(net, ["x1"], [1, 2], hidden, history) - biases
        now = np.tanh(sums + layer(net, ["o1"], [1, 2, 3], hidden, history))
        history["o1"][-1] = layer(net, hidden, [0], ["o1"], dict(zip(hidden, now[:, None]))).item()
    np.testing.assert_allclose(fg.forward(net, x).outputs[:, 0], history["o1"], atol=1e-14)


@pytest.mark.parametrize(("hidden", "shortcuts"), [(3, False), (3, True), (0, False)])
def test_open_narx_given_the_closed_ones_outputs_repeats_them(hidden, shortcuts):
    closed = narx(2, hidden, 2, 1, [1, 3], shortcuts=shortcuts, seed=1)
    one_step = narx(2, hidden, 2, 1, [1, 3], shortcuts=shortcuts, closed=False, seed=2)
    one_step.weights, x = closed.weights, noise(9, 2)
    o = fg.forward(closed, x).outputs
    np.testing.assert_allclose(fg.forward(one_step, np.hstack([x, o])).outputs, o, atol=1e-14)
    assert o.std(axis=0).min() > 0


@pytest.mark.parametrize(("layers", "bias"), [(1, True), (2, True), (1, False)])
def test_lstm_matches_pytorch(layers, bias):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    peer = torch.nn.LSTM(3, 4, layers, bias=bias, batch_first=True).double()
    x, d = noise(5, 20, 3), noise(5, 20, 4)
    given = torch.tensor(x, requires_grad=True)
    o = peer(given)[0]
    ((o - torch.tensor(d)) ** 2).sum().backward()

    net = lstm_from_torch(peer.state_dict())
    np.testing.assert_allclose(fg.forward(net, x).outputs, o.detach().numpy(), atol=1e-14)
    g = fg.gradient(net, x, d, inputs=True)
    np.testing.assert_allclose(g.inputs, given.grad.numpy(), atol=1e-13)
    # Loading the peer's gradients as weights puts them in our order. Its two biases share one.
    grads = {name: p.grad for name, p in peer.named_parameters() if "bias_hh" not in name}
    expected = lstm_from_torch(grads).weights
    compared = slice(None) if bias else expected != 0
    np.testing.assert_allclose(g.vector[compared], expected[compared], atol=1e-12)


def test_lstm_with_a_linear_layer_has_the_oracles_gradient():
    net, x, d = lstm(1, [2, 1], 2), noise(4, 1), noise(4, 2)
    assert net.outputs == ["o1", "o2"] and len(net.weights) == 32 + 16 + 4
    np.testing.assert_allclose(fg.gradient(net, x, d).vector, oracle.gradient(net, x, d))


CELL = {"weight_ih_l0": np.ones((4, 2)), "weight_hh_l0": np.ones((4, 1))}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: time_delay([1, 2, 1], [3]), "the lags of each layer"),
        (lambda: time_delay(3, [3]), "the size of each layer"),
        (lambda: discrete_time(fg.layered([1, 1]), 3), "no node 3"),
        (lambda: time_delay([1, 1], [[-1]]), r"lags \[-1\]"),
        (lambda: time_delay([1, 1], [10**9]), "from 0 to 1,000,000"),
        (lambda: time_delay([1000, 1000], [1000]), "over the limit"),
        (lambda: narx(1, 1, 1, 1, [0, 1]), "from 1 to"),
        (lambda: narx(1, -1, 1, 1, 1), "units=-1"),
        (lambda: symmetric(1, 10**5, 1), "over the limit"),
        (lambda: lstm(1, 0), "units=0"),
        (lambda: lstm(1, 10**5), "over the limit"),
        (lambda: lstm_from_torch({}), "give weight_ih_l0"),
        (lambda: lstm_from_torch(CELL | {"weight_ih_l0_reverse": [1]}), "weight_ih_l0_reverse"),
        (lambda: lstm_from_torch(CELL | {"weight_hh_l0": np.ones((3, 1))}), r"\(3, 1\)"),
        (lambda: discrete_time(fg.layered([1, 1]), ["h1"]), "no node 'h1'"),
        (lambda: discrete_time(fg.layered([1, 1]), ["o1"], initial={"x1": 1}), "only for 'o1'"),
        (lambda: discrete_time(fg.layered([1, 1]), [fg.BIAS]), "fixed at 1"),
    ],
)
def test_bad_requests_are_explained(make, message):
    with pytest.raises(fg.NetworkError, match=message):
        make()
