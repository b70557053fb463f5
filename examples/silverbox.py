"""Fit a NARX network to the Silverbox benchmark, and run it freely on the multisine test record.

    python examples/silverbox.py SNLS80mV.csv

The data are by Wigren and Schoukens (2013), and a copy is published at
github.com/biaslab/nsi-silverbox. The network's size was chosen on the last fifth of the training
record.
"""

import numpy as np

import _options
import flowgraph as fg

TRAINING, TEST = slice(40_650, 105_712), slice(105_712, 127_400)
SCALE = 10  # brings volts to the order of 1
KNOWN = 50  # test samples that may set the state
PIECE, WASHOUT = 1250, 250  # a piece starts from rest, so its first steps are not scored


def narx(seed, closed):
    return fg.recurrent.narx(1, 4, 1, 6, 6, shortcuts=True, closed=closed, seed=seed)


def pieces(signal):
    """Overlapping sequences, which the engine runs side by side."""
    return np.lib.stride_tricks.sliding_window_view(signal, PIECE)[:: PIECE - WASHOUT, :, None]


def fit(u, y, seed, epochs):
    """Learn to predict one step ahead, then close the loop and learn to run freely."""
    u, y, optimizer = pieces(u), pieces(y), fg.optimizers.LevenbergMarquardt()
    mask = np.ones_like(y)
    mask[:, :WASHOUT] = 0
    one_step, net = narx(seed, closed=False), narx(seed, closed=True)
    x = np.dstack([u, y])
    fg.train(one_step, x[::4], y[::4], mask=mask[::4], optimizer=optimizer, epochs=4 * epochs)
    net.weights = one_step.weights
    fg.train(net, u, y, mask=mask, optimizer=optimizer, epochs=epochs)
    return net


def free_run(net, u, first_outputs):
    """Fill the delay lines with the first measurements, and run on from there on u alone."""
    known = len(first_outputs)
    state = fg.forward(narx(0, closed=False), np.column_stack([u[:known], first_outputs])).state
    return fg.forward(net, u[known:], state=state).outputs[:, 0]


def stand_in():
    """A training and a test record from a made-up hardening spring."""
    u, y = np.random.default_rng(0).normal(0, 0.02, 2000), np.zeros(2000)
    for t in range(2, 2000):
        y[t] = 1.46 * y[t - 1] - 0.93 * y[t - 2] - 1.5 * y[t - 1] ** 3 + 0.4 * u[t - 1]
    return np.split(np.column_stack([u, y]), [PIECE])


def main():
    options = _options.parser(__doc__, data="SNLS80mV.csv").parse_args()
    if options.quick:
        training, test = stand_in()
    else:
        record = np.loadtxt(options.path, delimiter=",", skiprows=1, usecols=(0, 1))
        training, test = record[TRAINING], record[TEST]

    errors, (u, y) = [], SCALE * test.T
    for seed in range(1 if options.quick else 5):
        net = fit(*(SCALE * training.T), seed, epochs=5 if options.quick else 15)
        misses = (free_run(net, u, y[:KNOWN]) - y[KNOWN:]) * 1000 / SCALE
        errors.append(np.sqrt(np.mean(misses**2)))
        print(f"seed {seed}: test RMSE {errors[-1]:.3f} mV", flush=True)
    print(f"median free-run test RMSE: {np.median(errors):.3f} mV, with {len(net.weights)} weights")


if __name__ == "__main__":
    main()
