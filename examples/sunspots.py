"""Predict next year's sunspot number with a time-delay network, and with a linear autoregression.

    python examples/sunspots.py sunspots.csv

The yearly numbers for 1700 to 2008 are NOAA's, and a copy is published with the data sets of
github.com/statsmodels/statsmodels. Both models are trained on the years up to 1920, and choose
their settings by cross-validation within those years.
"""

import itertools

import numpy as np

import _options
import flowgraph as fg

LAST_TRAINING_YEAR, LONGEST, FOLDS = 1920, 12, 5
SCALE = 100  # brings the numbers to the order of 1


def predictions(x, d, trained, settings, seed):
    """Train on the marked years, and predict every year from those before it."""
    years, hidden, decay = settings
    sizes, lags = ([1, hidden, 1], [years - 1, 0]) if hidden else ([1, 1], [years - 1])
    net = fg.recurrent.time_delay(sizes, lags, seed=seed)
    optimizer, penalty = fg.optimizers.LevenbergMarquardt(), fg.penalties.Exponential(decay)
    fg.train(net, x, d, mask=trained, optimizer=optimizer, penalty=penalty, epochs=60)
    return fg.forward(net, x).outputs[:, 0]


def choose(x, d, trained, candidates):
    """The settings that best predict blocks of training years that were left out."""

    def error(settings):
        total = 0.0
        for block in np.array_split(np.flatnonzero(trained), FOLDS):
            rest = trained.copy()
            rest[block] = False
            total += np.sum((predictions(x, d, rest, settings, 0) - d)[block] ** 2)
        return total

    return min(candidates, key=error)


def stand_in():
    """A made-up cycle of eleven years."""
    years = np.arange(1820, 1961)
    wave = 6 + 4 * np.sin(years * 2 * np.pi / 11) + np.random.default_rng(0).normal(0, 0.7, 141)
    return years, wave**2


def main():
    options = _options.parser(__doc__, data="sunspots.csv").parse_args()
    years, counts = (
        stand_in() if options.quick else np.loadtxt(options.path, delimiter=",", skiprows=1).T
    )
    x, d, year = counts[:-1] / SCALE, counts[1:] / SCALE, years[1:]
    trained = (year >= years[LONGEST]) & (year <= LAST_TRAINING_YEAR)
    periods = {"1921-1955": (year > 1920) & (year <= 1955), "after 1955": year > 1955}

    spans = [9] if options.quick else [3, 6, 9, LONGEST]
    sizes, decays = ([3], [0.03]) if options.quick else ([3, 6], [0.003, 0.01, 0.03, 0.1])
    models = {
        "autoregression": itertools.product(range(2, LONGEST + 1), [0], [0.0]),
        "time-delay network": itertools.product(spans, sizes, decays),
    }
    for name, candidates in models.items():
        settings = choose(x, d, trained, candidates)
        print("{}: {} past years, {} hidden units, decay {}".format(name, *settings))
        misses = SCALE * (np.array([predictions(x, d, trained, settings, s) for s in range(5)]) - d)
        for period, scored in {"training": trained, **periods}.items():
            errors = np.sqrt(np.mean(misses[:, scored] ** 2, axis=1))
            print(f"  {period}: median RMSE {np.median(errors):.1f}")


if __name__ == "__main__":
    main()
