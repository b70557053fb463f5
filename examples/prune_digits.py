"""Prune a digits network to a tenth of its weights, and time its forward pass.

The data are scikit-learn's copy of Alpaydin and Kaynak's handwritten digits, from the UCI
repository. Each seed draws its own 70% for training, and tests on the rest.

    python examples/prune_digits.py [--quick] [--hidden 100] [--seeds 5] [--method obd]
"""

import time
import timeit

import numpy as np
from sklearn.datasets import load_digits

import _options
import flowgraph as fg

parser = _options.parser(__doc__)
parser.add_argument("--hidden", type=int, default=100)
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--method")
options = parser.parse_args()
if options.quick:
    options.hidden, options.seeds, options.method = 32, 1, "magnitude"

x, labels = load_digits(return_X_y=True)
d = fg.prepare.one_hot(labels)


def measure(net, test):
    """Free weights, hidden units, test accuracy, and CPU milliseconds for all 1,797 digits."""
    program = fg.compile(net)
    right = program.forward(test[0]).outputs.argmax(axis=1) == test[1].argmax(axis=1)
    times = timeit.repeat(lambda: program.forward(x), timer=time.process_time, number=20)
    return len(net.weights), len(fg.edits.hidden_units(net)), 100 * right.mean(), 50 * min(times)


results, seconds = [], []
for seed in range(options.seeds):
    train, _, test = fg.prepare.split(x, d, 0.3 if options.quick else 0.7, 0, seed=seed)
    net = fg.layered([64, options.hidden, 10], seed=seed)
    fg.train(net, *train, cost="softmax")
    start = time.process_time()
    pruned = fg.prune(net, *train, cost="softmax", size=0.1, method=options.method)
    seconds.append(time.process_time() - start)
    results.append([measure(net, test), measure(pruned.network, test)])

print("Means    weights  units  accuracy  forward pass")
for name, row in zip(["before", "after"], np.mean(results, axis=0)):
    print("{:8}{:8.0f}{:7.0f}{:9.1f}%{:11.2f} ms".format(name, *row))
print(f"largest loss: {max(before[2] - after[2] for before, after in results):.1f} points")
print(f"pruning took {np.mean(seconds):.1f} CPU seconds")
