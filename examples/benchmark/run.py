"""Time flowgraph against the fastest peer on each workload, after checking that all agree.

    python examples/benchmark/run.py [--seed N] [--odd | --quick] [--all] [workload ...]

`--odd` uses sizes that are no multiple of any vector length, and `--all` lists every peer.
"""

import argparse
import time
import warnings

import numpy as np
import ours
import peers
import workloads

AGREEMENT = {"float64": 1e-6, "float32": 2e-3}
ROUNDS = 5


def compare(name, workload, dtype, budget, every):
    run = ours.candidate(workload, dtype)
    expected, runs, times = peers.summary(run()), {}, {}
    for label, peer in peers.candidates(workload, dtype):
        got = peers.summary(peer())
        if not np.allclose(got, expected, rtol=AGREEMENT[dtype], atol=0):
            raise SystemExit(f"{name} {dtype}: {label} gives {got}, but flowgraph {expected}")
        runs[label], times[label] = peer, peers.seconds(peer, budget)
    finalists = sorted(times, key=times.get)[:2]
    own, *others = in_turns([run, *map(runs.get, finalists)], budget)
    times |= dict(zip(finalists, others))
    dense = workload.layers and workload.mode == "feedforward"
    note = f"{ours.multiply_adds(workload) / own / ours.peak_rate(dtype):.0%}" if dense else ""
    for label in sorted(times, key=times.get)[: None if every else 1]:
        cells = f"{label} | {times[label] * 1e3:.3g} | {own * 1e3:.3g} | {times[label] / own:.1f}x"
        print(f"| {name} | {dtype} | {cells} | {note} |", flush=True)


def in_turns(runs, budget):
    """Each run's median over rounds in which all take turns, since a machine's speed drifts."""

    def rested(run):
        time.sleep(budget)  # the last one's threads spin for a while
        return peers.seconds(run, budget)

    return np.median([[rested(run) for run in runs] for _ in range(ROUNDS)], axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="workload")
    parser.add_argument("--seed", type=int, default=0)
    for flag in "--odd", "--quick", "--all":
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore")
    suite = workloads.QUICK if options.quick else workloads.ODD if options.odd else workloads.SUITE
    print("| Workload | Type | Fastest peer | Peer, ms | flowgraph, ms | Ratio | Of peak |")
    for name in options.names or suite:
        for dtype in workloads.TOLERANCE:
            compare(
                name, suite[name](options.seed), dtype, 0 if options.quick else 0.25, options.all
            )
