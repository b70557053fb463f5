"""The cost and the errors that it feeds back, worked out from the outputs and the targets."""

from __future__ import annotations

from flowgraph.drawing.chapter import Chapter
from flowgraph.drawing.notation import EQUALS, NEXT, PARTIAL, TIMES
from flowgraph.drawing.readings import Numerals
from flowgraph.drawing.text import Run, Text, joined, plain, symbol

MAX_TERMS = 4
"""Of a cost that is written out term by term."""

_MINUS, _PLUS = Run(" − "), Run(" + ")


def worked_out(chapter: Chapter) -> list[Text]:
    """A line for each output's error, and last the cost."""
    value = chapter.value
    assert value
    outputs = [_Output(chapter, value, k) for k in range(len(value.readings.feeds))]
    readings, total = value.readings, value("total cost", digits=4)
    errors = [output.error() for output in outputs]
    if not readings.separable:
        return [*errors, (*symbol("E"), EQUALS, total, Run(f" over {readings.coverage}"))]
    cost: Text = (*symbol("E"), EQUALS, *outputs[0].formula(len(outputs) > 1))
    if len(outputs) <= MAX_TERMS:
        terms = joined([output.term() for output in outputs], _PLUS)
        cost += EQUALS, *(terms if readings.cost == "quadratic" else (Run("−["), *terms, Run("]")))
    cost += EQUALS, value("cost")
    if readings.frames > 1:
        cost += Run(" here,   "), Run("and "), total, Run(f" over {readings.coverage}")
    if readings.cost == "softmax":
        errors.insert(
            0, (*_partition(outputs, value), Run(".   "), Run("True class: "), value("class"))
        )
    return [*errors, cost]


def _partition(outputs: list[_Output], value: Numerals) -> Text:
    """The softmax's denominator."""
    terms = [(Run("exp("), *output.o, Run(")")) for output in outputs]
    shown = terms if len(terms) <= MAX_TERMS else [terms[0], plain("…"), terms[-1]]
    return (*joined(shown, _PLUS), EQUALS, value("partition"))


class _Output:
    def __init__(self, chapter: Chapter, value: Numerals, k: int) -> None:
        diagram, readings = chapter.diagram, value.readings
        self.value, self.k, self.cost = value, k, readings.cost
        self.node, output = list(readings.feeds)[k], diagram.wiring.outputs[k]
        side, fan = ("input", diagram.fan_in) if diagram.transposed else ("output", diagram.fan_out)
        shared = output == self.node and fan[output] > 1
        self.o = chapter.port(side, output, False) if shared else chapter.signal(self.node, False)
        alone = output == self.node and not shared
        self.fed = chapter.signal(output, True) if alone else chapter.port(side, output, True)
        index = chapter.index(output) * (len(readings.feeds) > 1)
        self.d, self.p, self.m = (symbol(letter, index) for letter in "dpm")
        self.masked = readings.data.mask is not None

    def _read(self, quantity: str, term: bool = False) -> Run:
        return self.value(quantity, self.k, term=term)

    def _weighted(self, text: Text) -> Text:
        return (self._read("mask"), TIMES, *text) if self.masked else text

    def _gap(self, first: Run) -> Text:
        return Run("("), first, _MINUS, self._read("target", term=True), Run(")")

    def error(self) -> Text:
        o, p, d = self.value("signal", self.node), self._read("probability"), self._read("target")
        m, result = self.m * self.masked, (EQUALS, self.value("feed", self.node))
        if self.cost == "quadratic":
            symbols = (Run("2"), *m, Run("("), *self.o, _MINUS, *self.d, Run(")"))
            numbers = (Run("2 × " if m else "2"), *self._weighted(self._gap(o)))
            return (*self.fed, EQUALS, *symbols, EQUALS, *numbers, *result)
        if self.cost not in ("logistic", "softmax"):
            given = Run(",  for "), *self.d, EQUALS, d
            given += (Run(" and "), *m, EQUALS, self._read("mask")) if m else ()
            return (*self.fed, EQUALS, *PARTIAL, *self.o, *result, *given)
        symbols, numbers = (*self.p, _MINUS, *self.d), (p, _MINUS, d)
        chance: Text
        if self.cost == "logistic":
            chance = (Run("logistic("), o, Run(")"))
            if m:
                symbols, numbers = (*m, Run("("), *symbols, Run(")")), self._weighted(self._gap(p))
        else:
            chance = (Run("exp("), o, Run(") / "), self.value("partition"))
            if m or not self.value.readings.normalized:
                symbols = (*self.p, Run(" Σ"), *m[:1], *self.d[:1], _MINUS, *m, *self.d)
                numbers = (p, TIMES, self.value("mass"), _MINUS, *self._weighted((d,)))
        probability = (*self.p, EQUALS, *chance, EQUALS, p)
        return (*probability, NEXT, *self.fed, EQUALS, *symbols, EQUALS, *numbers, *result)

    def formula(self, several: bool) -> Text:
        """The cost in symbols."""
        o, (d,), (p,) = symbol("o") if several else self.o, symbol("d"), symbol("p")
        before = (*plain("Σ" * several), *symbol("m") * self.masked)
        if self.cost == "quadratic":
            return (*before, Run("("), *o, _MINUS, d, Run(")"), Run("2", level=1))
        return (Run("−"), *before, *self._entropy(d, p, self.cost == "logistic"))

    def term(self) -> Text:
        """This output's part of the cost in numbers, less the sign of a cross-entropy."""
        if self.cost == "quadratic":
            return self._weighted((*self._gap(self.value("signal", self.node)), Run("2", level=1)))
        d, p = self._read("target"), self._read("probability")
        return self._weighted(self._entropy(d, p, self.masked))

    def _entropy(self, d: Run, p: Run, bracketed: bool) -> Text:
        if self.cost == "softmax":
            return d, Run(" ln "), p
        both = d, Run(" ln "), p, Run(" + (1 − "), d, Run(") ln(1 − "), p, Run(")")
        return (Run("["), *both, Run("]")) if bracketed else both
