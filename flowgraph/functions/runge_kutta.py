"""From rates of change to next values, by the classical fourth-order Runge-Kutta step."""

from __future__ import annotations

from dataclasses import replace

from flowgraph.errors import NetworkError
from flowgraph.functions.expressions import Expression, Term, needed
from flowgraph.functions.model import Model

# For each stage: how far along the step it looks, by the rates of the stage before, and its share.
_STAGES = (0, 1 / 6), (1 / 2, 1 / 3), (1 / 2, 1 / 3), (1, 1 / 6)


def integrate(model: Model, dt: float) -> None:
    """Copy what the rates depend on for each stage. Inputs and parts with delays are held."""
    algebra, states = model.algebra, dict(model.states)
    for source, state in states.items():
        if state.delay > 1:
            raise NetworkError(
                f"the state {source.detail!r} has delay={state.delay}, but with dt it has a rate "
                "of change: for a dead time, call a part like filters.direct_form([0, 1], [1])"
            )
    moving = {source: state.value for source, state in states.items() if state.delay}
    if not moving:
        raise NetworkError("dt is for rates of change: declare a State, or leave dt out")

    def within_a_step(expression: Expression) -> tuple[Expression, ...]:
        if expression in states and expression not in moving:
            return (states[expression].value.of,)
        return () if _held(expression) else expression.arguments

    used = needed((rate.of for rate in moving.values()), within_a_step)
    loops = [source for source in used if source in states and source not in moving]
    names, rates = dict(model.names), moving
    totals = {source: Term(1.0, source) for source in moving}
    for stage, (reach, share) in enumerate(_STAGES, 1):
        if reach:
            changed = {s: algebra.make("source", (s.detail, "stage", stage)) for s in loops}
            for source, rate in rates.items():
                ahead = algebra.add(Term(1.0, source), Term(reach * dt * rate.factor, rate.of))
                changed[source] = algebra.whole(ahead)
            algebra.rewrite((e for e in used if not _held(e)), changed)
            for old, new in changed.items():
                if old in moving or old in names:
                    name = old.detail if old in moving else names[old]
                    model.names.setdefault(new, (name, "stage", stage))
                elif old.kind == "call":
                    model.stages.setdefault(new, (old, stage))
            for source in loops:
                value = _moved(states[source].value, changed)
                model.states[changed[source]] = replace(states[source], value=value)
            rates = {source: _moved(rate, changed) for source, rate in moving.items()}
        for source, rate in rates.items():
            if rate.of.kind == "sum":
                model.names.setdefault(rate.of, (source.detail, "rate", stage))
            totals[source] = algebra.add(totals[source], Term(share * dt * rate.factor, rate.of))
    for source, total in totals.items():
        states[source].value = total


def _held(expression: Expression) -> bool:
    return expression.kind == "call" and expression.detail[0].sequential


def _moved(term: Term, changed: dict[Expression, Expression]) -> Term:
    return Term(term.factor, changed.get(term.of, term.of))
