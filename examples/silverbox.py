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


def fit(u, y, seed, epochs):
    """Learn to predict one step ahead on a quarter of the record, and then to run freely on all."""
    net = fg.recurrent.narx(1, 4, 1, 6, 6, shortcuts=True, seed=seed)
    optimizer, quarter = fg.optimizers.LevenbergMarquardt(), len(u) // 4
    fg.train(net, u[:quarter], y[:quarter], horizon=1, optimizer=optimizer, epochs=4 * epochs)
    state = fg.fitting.state_after(net, u[:KNOWN], y[:KNOWN])
    fg.train(net, u[KNOWN:], y[KNOWN:], state=state, optimizer=optimizer, epochs=epochs)
    return net


def stand_in():
    """A training and a test record from a made-up hardening spring."""
    u, y = np.random.default_rng(0).normal(0, 0.02, 2000), np.zeros(2000)
    for t in range(2, 2000):
        y[t] = 1.46 * y[t - 1] - 0.93 * y[t - 2] - 1.5 * y[t - 1] ** 3 + 0.4 * u[t - 1]
    return np.split(np.column_stack([u, y]), [1250])


def main():
    options = _options.parser(__doc__, data="SNLS80mV.csv").parse_args()
    if options.quick:
        training, test = stand_in()
    else:
        record = np.loadtxt(options.path, delimiter=",", skiprows=1, usecols=(0, 1))
        training, test = record[TRAINING], record[TEST]

    errors, (u, y) = [], SCALE * test.T
    for seed in range(1 if options.quick else 3):
        net = fit(*(SCALE * training.T), seed, epochs=5 if options.quick else 15)
        misses = (fg.forecast(net, u, y[:KNOWN])[:, 0] - y[KNOWN:]) * 1000 / SCALE
        errors.append(np.sqrt(np.mean(misses**2)))
        print(f"seed {seed}: test RMSE {errors[-1]:.3f} mV", flush=True)
    print(f"median free-run test RMSE: {np.median(errors):.3f} mV, with {len(net.weights)} weights")


if __name__ == "__main__":
    main()
