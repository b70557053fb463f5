"""XOR in both topologies of figure C1.2.9, the 4-2-4 encoder, and the speed of the methods.

python examples/chapter_problems.py [--quick]
"""

import numpy as np

import _options
import flowgraph as fg
from flowgraph.optimizers import AdaptiveSteps, GradientDescent, Momentum, Robust

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], fg.prepare.soft_targets([[0], [1], [1], [0]])
ENCODER = np.eye(4), fg.prepare.soft_targets(np.eye(4))
# Each with its layers, whether it has shortcuts, its data, and the error that counts as solved.
PROBLEMS = {
    "XOR, two hidden units": ([2, 2, 1], False, XOR, 0.06),
    "XOR, one hidden unit and shortcuts": ([2, 1, 1], True, XOR, 0.06),
    "4-2-4 encoder": ([4, 2, 4], False, ENCODER, 0.06),
}


def epochs_to_solve(problem, optimizer, seed, limit=10_000):
    sizes, shortcuts, (x, d), error = problem
    net = fg.layered(sizes, "logistic", output="logistic", shortcuts=shortcuts, seed=seed)
    # The default runs as it would for a user, with no stopping rule.
    options = {"stop": fg.stopping.ErrorBelow(error), "epochs": limit} if optimizer else {}
    history = fg.train(net, x, d, optimizer=optimizer, progress=False, **options)
    return history.epochs if abs(fg.forward(net, x).outputs - d).max() <= error else np.inf


def table(title, methods, seeds, cell):
    print(f"\n| {title} | " + " | ".join(PROBLEMS) + " |")
    for name, optimizer in methods.items():
        runs = ([epochs_to_solve(p, optimizer, seed) for seed in seeds] for p in PROBLEMS.values())
        print(f"| {name} | " + " | ".join(map(cell, runs)) + " |", flush=True)


def median_epochs(runs):
    solved = [epochs for epochs in runs if epochs < np.inf]
    return f"{np.median(solved):,.0f} ({len(solved) / len(runs):.0%})" if solved else "none"


if __name__ == "__main__":
    seeds = range(2 if _options.parser(__doc__).parse_args().quick else 100)
    recipe = Robust(AdaptiveSteps())
    methods = {"default": None, "robust adaptive steps": recipe}
    table("Solved", methods, seeds, lambda runs: f"{np.isfinite(runs).mean():.0%}")

    methods = {f"plain descent, step {step}": GradientDescent(step) for step in (0.1, 1, 3)}
    methods |= {f"momentum, step {step}": Momentum(step) for step in (0.1, 1, 3)}
    for step in 1e-5, 1e-3, 0.1, 10:
        methods[f"robust adaptive steps, from {step:g}"] = Robust(AdaptiveSteps(step))
    table("Median epochs (solved)", methods, seeds[: max(1, len(seeds) // 4)], median_epochs)
