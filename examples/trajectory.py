"""Teach a continuous-time network with no inputs to trace a figure of eight.

    python examples/trajectory.py

The weights, the time constants and the initial state are all learned.
"""

import numpy as np
from matplotlib.figure import Figure

import _options
import flowgraph as fg

DT, PERIOD = 0.1, 12.0


def eight(laps):
    """The empty inputs and the targets, at each step of some laps."""
    angle = 2 * np.pi * np.arange(round(laps * PERIOD / DT)) * DT / PERIOD
    return np.empty((len(angle), 0)), 0.5 * np.column_stack([np.sin(angle), np.sin(2 * angle)])


def main():
    options = _options.parser(__doc__).parse_args()

    units = fg.topologies.fully_recurrent(0, 8, 2, delay=0)
    net = fg.analysis.continuous_time(units, DT, train_tau=True, train_initial=True)
    # Errors grow along a trajectory, so it is learned from its start, a longer stretch each time.
    # A little decay keeps it from an exact fit that is an unstable orbit.
    optimizer, penalty = fg.optimizers.LevenbergMarquardt(), fg.penalties.Exponential(1e-4)
    for laps in [1] if options.quick else [1, 1.25, 1.5, 2, 3]:
        fg.train(net, *eight(laps), optimizer=optimizer, penalty=penalty, epochs=50)

    x, d = eight(4 * laps)
    o = fg.forward(net, x).outputs
    print(f"trained on {laps} laps; RMSE over {4 * laps}: {np.sqrt(np.mean((o - d) ** 2)):.1e}")
    print("time constants:", np.round(list(fg.analysis.time_constants(net).values()), 2))
    ax = Figure((4, 4), layout="constrained").add_subplot(aspect="equal")
    ax.plot(*d.T, color="0.8", linewidth=5, label="target")
    ax.plot(*o.T, color="#0072B2", linewidth=1, label="network")
    ax.legend(frameon=False, loc="upper center", ncols=2, bbox_to_anchor=(0.5, 1.12))
    ax.figure.savefig("trajectory.png")


if __name__ == "__main__":
    main()
