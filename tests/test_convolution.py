"""Feature maps by tied weights, against scipy's correlation."""

import numpy as np
import pytest
from scipy.signal import correlate

import flowgraph as fg
from flowgraph.units import add_convolution


def pixels(*shape):
    net = fg.Network()
    for k in range(np.prod(shape)):
        net.add_input(k)
    return net, np.arange(np.prod(shape)).reshape(shape)


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [((1, 7), (3,), 1), ((2, 8), (2,), 3), ((1, 5, 6), (2, 3), 1), ((3, 6, 7), (3, 3), 2)],
)
def test_a_feature_map_is_a_correlation(shape, size, stride):
    net, grid = pixels(*shape)
    many = len(grid) > 1
    units = add_convolution(net, "c", grid if many else grid[0], size, stride=stride, channels=many)
    for unit in np.ravel(units).tolist():
        net.add_output(unit)
    net.set_weight(fg.BIAS, net.outputs[-1], 0.3)
    corner = grid[(slice(None), *map(slice, size))]
    kernel = np.vectorize(lambda source: net.get_weight(int(source), net.outputs[0]))(corner)
    x = np.random.default_rng(0).normal(size=shape)
    expected = correlate(x, kernel, "valid")[0][(slice(None, None, stride),) * len(size)]
    assert np.shape(units) == expected.shape and len(net.weights) == kernel.size + 1
    assert fg.forward(net, x.ravel()).outputs == pytest.approx(np.tanh(expected.ravel() + 0.3))
    assert 0 < abs(kernel).max() <= (kernel.size + 1) ** -0.5


@pytest.mark.parametrize(
    ("sources", "size", "message"),
    [
        ([0, 1], 3, "size=3"),
        ([[0, 1], [2]], 1, "one length"),
        ([0, 1], (1, 1), "one number"),
        ([0, "typo"], 1, "no node 'typo'"),
        ([], 1, "list of nodes"),
    ],
)
def test_a_refused_convolution_changes_nothing(sources, size, message):
    net, _ = pixels(4)
    with pytest.raises(fg.NetworkError, match=message):
        add_convolution(net, "c", sources, size)
    assert len(net) == 4
