"""Optimizers that model the curvature of the whole cost (section C1.2.4.4)."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowgraph.engine import threads
from flowgraph.support.ranges import COUNT, require
from flowgraph.training.optimizer import Optimizer, Report, require_batch
from flowgraph.training.problem import Point, Problem

MAX_WEIGHTS = 5000
"""The most free weights for a method that holds a matrix of weights by weights."""


@dataclass(frozen=True)
class ScaledConjugateGradient(Optimizer):
    """Møller's (1990) conjugate gradients, with a trust parameter in place of a line search.

    An epoch takes two gradients.
    """

    def minimize(self, problem: Problem, start: Point, report: Report) -> None:
        require_batch(self, problem)
        point = problem.evaluate(start.weights)
        direction, trust, curvature = -point.gradient, 1e-6, None
        sigma = 1e-4 if problem.snapshot.dtype == np.float64 else 1e-2
        for epoch in itertools.count(1):
            length, slope = direction @ direction, -(direction @ point.gradient)
            if not (length > 0 and slope and trust < 1e100):
                return
            if curvature is None:
                near = problem.evaluate(point.weights + direction * (sigma / math.sqrt(length)))
                curvature = (near.gradient - point.gradient) @ direction * math.sqrt(length) / sigma
            if curvature + trust * length <= 0:
                trust = -2 * curvature / length
            delta = curvature + trust * length
            trial = problem.evaluate(point.weights + slope / delta * direction)
            quality = max(2 * delta * (point.cost - trial.cost) / slope / slope, -1e3)
            if quality >= 0:
                beta = (trial.gradient - point.gradient) @ trial.gradient / slope
                restart = epoch % len(direction) == 0
                direction = (0 if restart else beta * direction) - trial.gradient
                point, curvature = trial, None
            if quality >= 0.75:
                trust = max(trust / 4, 1e-100)
            elif quality < 0.25:
                trust += delta * (1 - quality) / length
            report(point)


@dataclass(frozen=True)
class LevenbergMarquardt(Optimizer):
    """Damped Gauss-Newton steps, for up to 5,000 weights. It gives the most digits per epoch.

    The damping starts at `damping` times the mean curvature, which favours small steps in every
    weight. With `scaled`, each weight is damped by its own curvature, so its unit does not matter.
    That needs a good start: far from the fit, a weight of little effect takes huge steps.
    """

    damping: float = 1e-2
    scaled: bool = False

    def __post_init__(self) -> None:
        require(self, damping="0 < x")

    def minimize(self, problem: Problem, start: Point, report: Report) -> None:
        from scipy import linalg

        require_batch(self, problem)
        if len(start.weights) > MAX_WEIGHTS:
            raise ValueError(
                f"LevenbergMarquardt takes up to {MAX_WEIGHTS:,} free weights, but the network "
                f"has {len(start.weights):,}: use LBFGS"
            )
        point, damping = problem.evaluate(start.weights), self.damping
        scale = np.full(len(start.weights), 1e-150)
        while True:
            hessian, rise = problem.gauss_newton(point.weights), 2.0
            own = np.sqrt(hessian.diagonal())
            scale = np.maximum(scale, own if self.scaled else math.sqrt(np.mean(own**2)))
            hessian, g = hessian / scale / scale[:, None], point.gradient / scale
            while True:
                if damping > 1e20 or not np.isfinite(hessian).all():
                    return
                try:
                    factor = linalg.cho_factor(hessian + damping * np.eye(len(g)))
                    step = -linalg.cho_solve(factor, g)
                    trial = problem.evaluate(point.weights + step / scale)
                    if trial.cost < point.cost:
                        break
                except linalg.LinAlgError:
                    pass
                damping, rise = damping * rise, 2 * rise
            quality = 2 * (point.cost - trial.cost) / (step @ (damping * step - g))
            damping = max(damping * max(1 / 3, 1 - (2 * min(quality, 1) - 1) ** 3), 1e-20)
            report(point := trial)


@dataclass(frozen=True)
class LBFGS(Optimizer):
    """scipy's limited-memory BFGS, which remembers the last `memory` steps."""

    memory: int = 10

    def __post_init__(self) -> None:
        require(self, memory=COUNT)

    def minimize(self, problem: Problem, start: Point, report: Report) -> None:
        from scipy import optimize

        require_batch(self, problem)
        point = latest = problem.evaluate(start.weights)

        def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal latest
            latest = problem.evaluate(weights.copy())
            if latest.cost < math.inf:
                return latest.cost, latest.gradient
            # The line search cannot take infinity, so show it a wall that it will back away from.
            return point.cost + abs(point.gradient @ (weights - point.weights)), -3 * point.gradient

        def accept(_: Any) -> None:
            nonlocal point
            if latest.cost < point.cost:
                report(point := latest)

        options = {"maxcor": self.memory, "maxls": 40, "ftol": 0, "gtol": 0}
        options |= {"maxiter": 2**31 - 1, "maxfun": 2**31 - 1}
        before = math.inf
        with threads.one_blas_thread():
            while point.cost < before:  # a failed line search often succeeds with a fresh memory
                before = point.cost
                optimize.minimize(
                    evaluate,
                    point.weights,
                    jac=True,
                    method="L-BFGS-B",
                    callback=accept,
                    options=options,
                )
