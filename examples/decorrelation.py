"""Count the epochs that decorrelating every layer's inputs saves on a deep network.

The network has six hidden layers of 16 units. It learns 500 of scikit-learn's copy of Alpaydin and
Kaynak's handwritten digits, in batch mode, until the cross-entropy is 0.05 a digit. Each rule runs
inside `Robust`, with the best of three first steps. The figures are medians over five seeds.

    python examples/decorrelation.py [--quick]
"""

import numpy as np
from sklearn.datasets import load_digits

import _options
import flowgraph as fg
from flowgraph.optimizers import AdaptiveSteps, Decorrelated, Momentum, Robust

quick = _options.parser(__doc__).parse_args().quick
limit, seeds, steps = (50, 1, [1e-3]) if quick else (1000, 5, [1e-2, 1e-3, 1e-4])
x, labels = load_digits(return_X_y=True)
x, d = x[:500] / 16, fg.prepare.one_hot(labels[:500])
goal = fg.stopping.CostBelow(0.05 * len(x))


def epochs(function, rule, seed):
    net = fg.layered([64, *[16] * 6, 10], function, output="identity", seed=seed)
    history = fg.train(
        net, x, d, cost="softmax", optimizer=Robust(rule), stop=goal, epochs=limit, progress=False
    )
    return history.epochs if history.cost[-1] <= goal.limit else np.inf


def best(function, rules):
    least = min(np.median([epochs(function, rule, s) for s in range(seeds)]) for rule in rules)
    return f"{least:.0f}" if least <= limit else f"over {limit}"


print(f"{'Epochs':24}{'alone':>10}{'decorrelated':>14}")
for function in "tanh", "logistic":
    for kind in Momentum, AdaptiveSteps:
        rules = [kind(step) for step in steps]
        alone, decorrelated = best(function, rules), best(function, map(Decorrelated, rules))
        print(f"{function:10}{kind.__name__:14}{alone:>10}{decorrelated:>14}")
