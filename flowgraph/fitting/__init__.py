"""Fitting models of real systems: error bars, unknown starts and forecasts."""

from flowgraph.fitting.forecasts import forecast, state_after
from flowgraph.fitting.uncertainties import Band, Uncertainty, uncertainty

__all__ = ["Band", "Uncertainty", "forecast", "state_after", "uncertainty"]
