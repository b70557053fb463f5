"""Compare `train`'s default with the other optimizers, on problems of many kinds.

Each cell is the median over seeds of the test error, and of the seconds taken. The error is the
share of wrong classes, or else the squared error as a share of the targets' variance. The default
gets the raw data. The others get inputs and targets that are normalised for them.

    python examples/default_optimizer.py [--quick] [--problem NAME]
"""

import itertools
import time

import numpy as np
from sklearn import datasets

import _options
import flowgraph as fg
from flowgraph.optimizers import LBFGS, Adam, AdaptiveSteps, Robust, ScaledConjugateGradient

OTHERS = {
    "chapter": {"optimizer": Robust(AdaptiveSteps())},
    "Adam": {"optimizer": Adam(0.003), "batch_size": 64, "epochs": 100},
    "SCG": {"optimizer": ScaledConjugateGradient(), "epochs": 500},
    "L-BFGS": {"optimizer": LBFGS(), "epochs": 500},
}


def held_out(x, d, seed):
    train, _, test = fg.prepare.split(x, d, 0.75, 0, seed=seed)
    return train, test


def table(load, hidden, classes):
    def problem(seed):
        x, y = load()
        d = fg.prepare.one_hot(y) if classes else y.reshape(len(y), -1)
        net = fg.layered([x.shape[1], *hidden, d.shape[1]], seed=seed)
        return net, "softmax" if classes else "quadratic", *held_out(x, d, seed)

    return problem


def friedman(count, noise):
    x, y = datasets.make_friedman1(count, noise=noise, random_state=0)
    return x * np.geomspace(1e-3, 1e3, 10), 1000 * y


def parity(bits, hidden):
    x = np.array(list(itertools.product([0, 1], repeat=bits)))
    data = x, x.sum(axis=1, keepdims=True) % 2
    return lambda seed: (fg.layered([bits, hidden, 1], seed=seed), "quadratic", data, data)


def ten_points(seed):
    train, test = (np.linspace(1000, 7000, n)[:, None] for n in (10, 200))
    sets = ((x, np.sin(x / 1000) / 1000) for x in (train, test))
    return fg.layered([1, 5, 1], seed=seed), "quadratic", *sets


def sequence(seed):
    x = np.random.default_rng(seed).uniform(0, 1, (40, 60, 1))
    d = x + np.pad(x[:, 1:-1] * x[:, :-2], ((0, 0), (2, 0), (0, 0)))
    return (
        fg.topologies.fully_recurrent(1, 8, 1, seed=seed),
        "quadratic",
        *held_out(500 * x, d, seed),
    )


def fixed_point(seed):
    x, y = datasets.make_moons(400, noise=0.2, random_state=0)
    net = fg.topologies.fully_recurrent(2, 6, 2, delay=0, seed=seed)
    return net, "softmax", *held_out(x * [1e3, 1e-3], fg.prepare.one_hot(y), seed)


PROBLEMS = {
    "xor": parity(2, 2),
    "parity": parity(7, 14),
    "ten points": ten_points,
    "diabetes": table(lambda: datasets.load_diabetes(return_X_y=True, scaled=False), [16], False),
    "cancer": table(lambda: datasets.load_breast_cancer(return_X_y=True), [16], True),
    "digits": table(lambda: datasets.load_digits(return_X_y=True), [32], True),
    "friedman 400": table(lambda: friedman(400, 1.0), [16], False),
    "friedman 100k": table(lambda: friedman(100_000, 0.1), [32, 16], False),
    "sequence": sequence,
    "fixed point": fixed_point,
}


def attempt(problem, seed, options):
    net, cost, (x, d), (test_x, test_d) = problem(seed)
    if options:
        net = fg.prepare.normalize(net, x)
        if cost == "quadratic":
            d, test_d = ((a - d.mean()) / d.std() for a in (d, test_d))
    start = time.perf_counter()
    fg.train(net, x, d, cost=cost, seed=seed, progress=False, **options)
    seconds = time.perf_counter() - start
    try:
        o = fg.forward(net, test_x).outputs
    except fg.ConvergenceError:
        return 1.0, seconds
    if cost == "softmax":
        return np.mean(o.argmax(axis=1) != test_d.argmax(axis=1)), seconds
    return np.mean((o - test_d) ** 2) / test_d.var(), seconds


if __name__ == "__main__":
    parser = _options.parser(__doc__)
    parser.add_argument("--problem", action="append", choices=PROBLEMS, help="by default, all")
    asked = parser.parse_args()
    print("| Problem | default | " + " | ".join(OTHERS) + " |")
    for name in asked.problem or (["xor", "ten points"] if asked.quick else PROBLEMS):
        cells = []
        for options in {}, *OTHERS.values():
            seeds = range(1 if asked.quick or "100k" in name else 5)
            error, seconds = np.median([attempt(PROBLEMS[name], s, options) for s in seeds], axis=0)
            cells.append(f"{error:.2g} in {seconds:.2g} s")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)
