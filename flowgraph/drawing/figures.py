"""Figures of a network, and of a network above its backpropagation network."""

from __future__ import annotations

import base64
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from flowgraph.branches import Edge
from flowgraph.building.common import find_gain
from flowgraph.drawing import arrangement, branch_view, notation, objective, overview
from flowgraph.drawing.chapter import Chapter, general_rule
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.notation import DERIVATIVE, Panel, Shading
from flowgraph.drawing.overview import Fold
from flowgraph.drawing.paint import paint
from flowgraph.drawing.placement import Positions
from flowgraph.drawing.rates import as_rates
from flowgraph.drawing.readings import Numerals, Readings
from flowgraph.drawing.scene import Scene, union
from flowgraph.drawing.text import Text, number, plain, printable, string, symbol
from flowgraph.drawing.views import View, Viewer
from flowgraph.errors import NetworkError, NotFoundError
from flowgraph.network import Network, require_network
from flowgraph.results import Gradient
from flowgraph.running.costs import Cost
from flowgraph.support.canvas import png

MAX_FOR_NOTEBOOK = 200_000
"""The most nodes and branches of a network that displays itself as a picture."""


def draw(
    net: Network,
    *,
    ax: Axes | None = None,
    pos: Positions | None = None,
    view: View = "auto",
    around: Any = None,
    reach: int = 1,
    fold: Fold = None,
    color: Gradient | Mapping[Edge, float] | None = None,
    highlight: Edge | None = None,
    labels: bool | None = None,
    title: str = "",
) -> Figure:
    """Draw a network as a signal-flow graph.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default there is a new figure, of the size that the drawing needs.
    pos : dict, optional
        An (x, y) for each unit, on any scale. Sums and delay lines follow their units unless they
        are listed too. See `layout`.
    view : {"auto", "branches", "units", "matrix"}
        Every symbol, a circle for each unit, or a matrix of the links. By default the size decides,
        and a model of rates is drawn with integrators, unless `color` or `highlight` is given.
    around : unit or list of units, optional
        Show only these, and what lies within `reach` links of them, with the flow or against it.
    reach : int
    fold : str, dict or callable, optional
        Show each group of units as one circle, and sum the links between groups. Give the node
        attribute that holds a unit's group (True for "group"), "layer", or a dict or function of
        the unit. A unit without a group stays by itself. `pos` then goes by group.
    color : Gradient or dict, optional
        Numbers by branch, to show as colour and width. The larger views show weights by default.
    highlight : tuple, optional
        A gain `(u, v)` to mark. `v` may be a unit, for the branch into its sum.
    labels : bool, optional
        Whether to write out the gains in the view of branches. By default, for up to 64 links.
        For other names on the nodes, draw `networkx.relabel_nodes(net, names)`.
    title : str

    Returns
    -------
    Figure
        pyplot does not know a new figure, so there is nothing to close.

    Examples
    --------
    >>> import flowgraph as fg
    >>> figure = fg.draw(fg.layered([2, 2, 1]))
    >>> {"x1", "tanh", "o1"} <= {text.get_text() for text in figure.axes[0].texts}
    True
    """
    axes = _axes(ax if ax is None else [ax], 1)
    _check_labels(labels)
    diagram = _diagram(net, view) if color is None and highlight is None else Diagram(net)
    viewer = Viewer(diagram, view, pos, around, reach, fold)
    edge = _highlighted(net, diagram, highlight)
    whole, title = viewer.view == "branches", printable(title)
    panel = notation.named(diagram, title) if whole else Panel(title)
    panel.branches = _shading(diagram, color)
    if whole and color is None and not branch_view.writes_gains(diagram, labels):
        panel.branches = overview.weights(viewer.overview.whole)
    if diagram.integrators:
        panel.notes.append(
            f"Each integrator is a Runge-Kutta step of {number(net.graph['dt'], 6)}, which runs "
            "the rest four times."
        )
    if edge is not None and not whole:
        panel.notes.append(f"Highlighted: {notation.link_name(diagram, edge)}.")
    return _finish(viewer.scenes([panel], labels, edge), [panel], axes)


def draw_backprop(
    net: Network,
    x: ArrayLike | None = None,
    d: ArrayLike | None = None,
    *,
    cost: str | Cost = "quadratic",
    mask: ArrayLike | None = None,
    pattern: int = 0,
    step: int = 0,
    highlight: Edge | None = None,
    ax: Sequence[Axes] | None = None,
    pos: Positions | None = None,
    view: View = "auto",
    around: Any = None,
    reach: int = 1,
    fold: Fold = None,
    labels: bool | None = None,
) -> Figure:
    """Draw a network above its backpropagation network, on the same geometry (figure C1.2.10).

    Parameters
    ----------
    x, d, cost, mask : optional
        As for `gradient`. Without data, the figure shows the chapter's symbols.
    pattern, step : int
        The pattern, or the sequence and step, whose signals are shown.
    highlight : tuple, optional
        A gain `(u, v)` to mark in both networks, with ∂E/∂w = y_j·s̄_i written out. `v` may be
        a unit, for the branch into its sum.
    ax : pair of Axes, optional
    pos, view, around, reach, fold, labels : optional
        As for `draw`.

    Returns
    -------
    Figure

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.layered([2, 2, 1])
    >>> figure = fg.draw_backprop(net, [[0, 1]], [[1]], highlight=("x2", "h1"))
    >>> len(figure.axes)
    2
    """
    axes = _axes(ax, 2)
    _check_labels(labels)
    diagram = Diagram(net)
    viewer = Viewer(diagram, view, pos, around, reach, fold)
    edge = _highlighted(net, diagram, highlight)
    whole, value = viewer.view == "branches", None
    top, bottom = Panel("Network"), Panel("Backpropagation network", transposed=True, linear=True)
    if x is not None or d is not None:
        readings = Readings(net, diagram, x, d, cost, mask)
        value = Numerals(readings, frame := readings.frame(pattern, step))
        top.title = f"{readings.title}, {readings.describe(frame)}"
        bottom.notes += readings.notes()
        if not (whole and branch_view.writes_gains(diagram, labels)):
            _shade(top, bottom, readings, frame, viewer)
    elif (pattern, step) != (0, 0):
        raise ValueError("there is no data to choose a pattern or step from: give x and d")
    if whole:
        chapter = Chapter(diagram, value)
        chapter.label(top)
        chapter.label(bottom)
        bottom.formulas += objective.worked_out(chapter) if value else []
    if edge is not None:
        bottom.formulas.append(chapter.rule(edge) if whole else _rule(diagram, edge, value))
        total = _total(value.readings, edge) if value else ""
        bottom.notes.insert(0, f"Highlighted: {notation.link_name(diagram, edge)}.{total}")
    panels = [top, bottom]
    return _finish(viewer.scenes(panels, labels, edge), panels, axes)


def layout(
    net: Network, *, view: View = "auto", around: Any = None, reach: int = 1, fold: Fold = None
) -> dict[Hashable, tuple[float, float]]:
    """The positions that `draw` would use, to adjust or to share between figures as `pos`.

    Examples
    --------
    >>> import flowgraph as fg
    >>> pos = layout(fg.layered([2, 2, 1]))
    >>> pos["x1"][1] > pos["x2"][1], pos["x1"][0] < pos["o1"][0]
    (True, True)
    """
    diagram = _diagram(net, view)
    if Viewer(diagram, view, None, around, reach, fold).view == "branches":
        panels, written = [notation.named(diagram)], branch_view.writes_gains(diagram, None)
        nodes = branch_view.lay_out(diagram, panels, None, written).nodes
        at = {diagram.nodes[k]: point for k, point in nodes.items()}
    else:
        circles = Viewer(diagram, "units", None, around, reach, fold).overview
        at = {circles.key(k): point for k, point in enumerate(arrangement.centres(circles, None))}
    return {name: (float(x), float(y)) for name, (x, y) in at.items()}


def notebook_bundle(net: Network) -> dict[str, str]:
    """A network for Jupyter: its summary, and a picture unless it is empty, huge or malformed."""
    if len(net) + net.size() > MAX_FOR_NOTEBOOK:
        return {"text/plain": f"{net!r}, too large to draw unasked: use draw"}
    bundle = {"text/plain": str(net)}
    try:
        picture = png(draw(net)) if len(net) else None
    except NetworkError:
        picture = None  # the summary names the fault
    return bundle | {"image/png": base64.b64encode(picture).decode()} if picture else bundle


def _diagram(net: Network, view: View) -> Diagram:
    """Left to choose, a figure shows a model of rates as its rates."""
    require_network(net)
    return Diagram(as_rates(net) if view == "auto" else net)


def _axes(ax: Any, count: int) -> list[Axes] | None:
    if ax is None:
        return None
    axes = list(ax) if np.iterable(ax) else [ax]
    if len({id(one) for one in axes}) != count or not all(isinstance(a, Axes) for a in axes):
        wanted = "one matplotlib Axes" if count == 1 else "a pair of Axes, one for each network"
        raise ValueError(f"ax must be {wanted}, as from plt.subplots({count})")
    return axes


def _check_labels(labels: Any) -> None:
    if not (labels is None or isinstance(labels, bool | np.bool_)):
        raise ValueError(
            f"labels={printable(repr(labels), 60)}: use True or False, for whether gains are "
            "written out. To rename nodes, draw networkx.relabel_nodes(net, names)"
        )


def _highlighted(net: Network, diagram: Diagram, highlight: Edge | None) -> int | None:
    if highlight is None:
        return None
    return diagram.wiring.edge_numbers[find_gain(net, highlight, "highlight")]


def _finish(scenes: list[Scene], panels: list[Panel], axes: list[Axes] | None) -> Figure:
    bounds = union([scene.bounds for scene in scenes])
    for scene, panel in zip(scenes, panels):
        scene.notes[:0] = panel.notes
        scene.caption(bounds, plain(panel.title), panel.formulas)
    return paint(scenes, bounds, axes)


def _shading(diagram: Diagram, color: Any) -> Shading | None:
    if color is None:
        return None
    wiring = diagram.wiring
    values = np.full(len(wiring.sources), np.nan)
    if isinstance(color, Gradient):
        for edge in wiring.trained[0].tolist():
            values[edge] = color[wiring.edge(edge)]
        return Shading(values, DERIVATIVE)
    if not isinstance(color, Mapping):
        raise ValueError(f"color={color!r}: give a Gradient, or a dict from branches to numbers")
    for branch, value in color.items():
        if branch not in wiring.edge_numbers:
            raise NotFoundError(f"color has {branch!r}, which is not a branch: see the net's edges")
        try:
            values[wiring.edge_numbers[branch]] = value
        except (TypeError, ValueError):
            raise ValueError(f"color[{branch!r}] is {value!r}: use a number") from None
    return Shading(values, plain("value"))


def _rule(diagram: Diagram, edge: int, value: Numerals | None) -> Text:
    if not value:
        return general_rule()
    u, v = diagram.wiring.sources[edge], diagram.wiring.targets[edge]
    return general_rule(value("signal", u), value("error", v, term=True), value("derivative", edge))


def _total(readings: Readings, edge: int) -> str:
    frozen = " This gain is frozen." * (edge in readings.diagram.wiring.frozen)
    name = string(notation.parameter(readings.diagram, edge)) or "w"
    return f"{frozen} {readings.summed(edge)}∂E/∂{name} = {number(readings.total(edge))}."


def _shade(top: Panel, bottom: Panel, readings: Readings, frame: int, viewer: Viewer) -> None:
    """For the pictures that have no room for numbers."""
    diagram, whole = readings.diagram, viewer.overview.whole
    nodes, now = range(len(diagram.nodes)), slice(frame, frame + 1)
    signals, errors = (
        readings.stacked(quantity, nodes, now)[0] for quantity in ("signal", "error")
    )
    top.nodes, top.branches = Shading(signals, symbol("y")), overview.weights(whole)
    bottom.nodes = Shading(errors, symbol("s", bar=True))
    branches = signals[diagram.wiring.sources] * errors[diagram.wiring.targets]
    links = signals[whole.factors[0]] * errors[whole.factors[1]]
    branches[~diagram.weighted], links[~diagram.weighted[whole.edges]] = np.nan, np.nan
    bottom.branches = Shading(branches, DERIVATIVE, links)
