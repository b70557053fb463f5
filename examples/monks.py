"""Prune networks for the three MONK's problems by optimal brain surgeon, and draw them.

    python examples/monks.py [--quick] [folder]

The folder holds monks-1.train to monks-3.test, which Thrun et al. (1991) published in the UCI
repository: https://archive.ics.uci.edu/dataset/70/monk+s+problems. Without it, training sets of the
same sizes are drawn from the problems' rules. The test set is all 432 patterns either way.
"""

import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import _options
import flowgraph as fg
from flowgraph.drawing import layout

VALUES = [range(1, count + 1) for count in (3, 3, 2, 3, 4, 2)]
NAMES = [f"a{k + 1}={value}" for k, values in enumerate(VALUES) for value in values]

# For each problem: its rule, its training patterns, how many are mislabelled, and hidden units.
PROBLEMS = {
    1: (lambda a: a[0] == a[1] or a[4] == 1, 124, 0, 3),
    2: (lambda a: a.count(1) == 2, 169, 0, 2),
    3: (lambda a: (a[4] == 3 and a[3] == 1) or (a[4] != 4 and a[1] != 3), 122, 6, 2),
}


def encoded(table):
    """Rows of a class and six attributes, as 17 inputs and a target."""
    columns = [fg.prepare.one_hot(table[:, k + 1], values) for k, values in enumerate(VALUES)]
    return np.hstack(columns), table[:, :1]


def load(problem, folder):
    if folder:
        paths = (folder / f"monks-{problem}.{part}" for part in ("train", "test"))
        return [encoded(np.loadtxt(path, usecols=range(7))) for path in paths]
    rule, count, wrong, _ = PROBLEMS[problem]
    test = np.array([[rule(a), *a] for a in itertools.product(*VALUES)], float)
    train = np.random.default_rng(problem).permutation(test)[:count]
    train[:wrong, 0] = 1 - train[:wrong, 0]
    return encoded(train), encoded(test)


def accuracy(net, x, d):
    return 100 * np.mean((fg.forward(net, x).outputs > 0.5) == d)


def run(problem, train, seed):
    """A network trained with weight decay, and that network with 60% of its weights cut."""
    net = fg.layered([NAMES, PROBLEMS[problem][3], 1], output="logistic", seed=seed)
    fg.train(net, *train, cost="logistic", seed=seed)
    return net, fg.prune(net, *train, cost="logistic", method="obs", size=0.4).network


def main():
    parser = _options.parser(__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    options = parser.parse_args()
    figure = Figure(figsize=(11, 8), layout="constrained")
    print("Medians   weights before, after   test accuracy before, after")
    for problem, axes in zip(PROBLEMS, figure.subplots(2, 3).T):
        train, test = load(problem, options.folder)
        pairs = [run(problem, train, seed) for seed in range(1 if options.quick else 10)]
        sizes = np.median([[len(net.weights) for net in pair] for pair in pairs], axis=0)
        right = np.median([[accuracy(net, *test) for net in pair] for pair in pairs], axis=0)
        print(f"MONK {problem} {sizes[0]:17g} {sizes[1]:6g} {right[0]:21.1f}% {right[1]:5.1f}%")
        for net, ax in zip(pairs[0], axes):
            title = f"MONK {problem}: {len(net.weights)} weights, {accuracy(net, *test):.1f}% right"
            fg.draw(net, ax=ax, view="units", pos=layout(pairs[0][0]), title=title)
    figure.savefig("monks.png", dpi=100)


if __name__ == "__main__":
    main()
