"""Solve the two spirals by cascade-correlation, and plot the decision regions.

Fahlman and Lebiere (1990) needed a mean of 15.2 hidden units.

    python examples/two_spirals.py [--quick]
"""

import time

import numpy as np
from matplotlib.figure import Figure

import _options
import flowgraph as fg


def spirals(steps):
    angle, radius = steps * np.pi / 16, 6.5 * (104 - steps) / 104
    arm = np.column_stack([radius * np.sin(angle), radius * np.cos(angle)])
    return np.vstack([arm, -arm]), np.repeat([1, 0], len(arm))


def accuracy(net, x, d):
    return np.mean(fg.forward(net, x).outputs.ravel().round() == d)


quick = _options.parser(__doc__).parse_args().quick
x, d = spirals(np.arange(97))
between = spirals(np.arange(96) + 0.5)
fg.cascade_correlation(x, d, hidden=1)  # loads the engine, which should not be timed

runs, seconds = [], []
for seed in range(1 if quick else 20):
    start = time.process_time()
    runs.append(fg.cascade_correlation(x, d, seed=seed))
    seconds.append(time.process_time() - start)

units = [run.hidden[run.kept] for run in runs]
print(f"solved: {sum(accuracy(run.network, x, d) == 1 for run in runs)} of {len(runs)}")
print(f"hidden units: mean {np.mean(units):.1f}, from {min(units)} to {max(units)}")
print(f"CPU seconds a run: mean {np.mean(seconds):.2f}, at most {max(seconds):.2f}")
print(f"right between the points: {np.mean([accuracy(r.network, *between) for r in runs]):.1%}")

figure = Figure(figsize=(8.5, 4), layout="constrained")
regions, costs = figure.subplots(1, 2)
grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 300)] * 2), axis=-1)
classes = fg.forward(runs[0].network, grid.reshape(-1, 2)).outputs.reshape(300, 300)
regions.contourf(*grid.transpose(2, 0, 1), classes, [-1, 0.5, 2], colors=["#F6DCC8", "#CCE3F0"])
regions.scatter(*x[d == 1].T, s=12, color="#0072B2", marker="o")
regions.scatter(*x[d == 0].T, s=12, color="#D55E00", marker="s")
regions.set_aspect("equal")
regions.set_title(f"{units[0]} hidden units", fontsize="medium")
runs[0].plot(costs).savefig("spirals.png", dpi=100)
