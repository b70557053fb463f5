"""The ways that `train` can lower a cost, and the bases for a way of your own."""

from flowgraph.training.automatic import Automatic
from flowgraph.training.decorrelation import Decorrelated
from flowgraph.training.marquardt import LevenbergMarquardt
from flowgraph.training.optimizer import Optimizer
from flowgraph.training.problem import Point, Problem
from flowgraph.training.rules import (
    Adam,
    AdaptiveSteps,
    DiagonalHessian,
    GradientDescent,
    Momentum,
    Quickprop,
    Robust,
    Rule,
    ThenBatch,
)
from flowgraph.training.second_order import LBFGS, ScaledConjugateGradient

__all__ = [
    "LBFGS",
    "Adam",
    "AdaptiveSteps",
    "Automatic",
    "Decorrelated",
    "DiagonalHessian",
    "GradientDescent",
    "LevenbergMarquardt",
    "Momentum",
    "Optimizer",
    "Point",
    "Problem",
    "Quickprop",
    "Robust",
    "Rule",
    "ScaledConjugateGradient",
    "ThenBatch",
]
