"""matplotlib figures without pyplot. Importing this imports matplotlib, which is slow."""

import functools
import io

import matplotlib
from matplotlib._pylab_helpers import Gcf
from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A figure that a notebook can show although pyplot has never heard of it."""

    def _repr_png_(self) -> bytes:
        return png(self)


def shown_once(figure: Figure) -> Figure:
    """A figure for a function to return, after it has drawn into the caller's axes.

    A notebook shows pyplot's open figures at the end of a cell. If one of them is also the cell's
    result, it would appear twice, so that display is skipped.
    """
    if _awaits_pyplot(figure):
        vars(figure)["_ipython_display_"] = functools.partial(_first_display, figure)
    return figure


def _awaits_pyplot(figure: Figure) -> bool:
    return matplotlib.is_interactive() and figure.canvas.manager in Gcf.get_all_fig_managers()


def _first_display(figure: Figure) -> None:
    from IPython import display, get_ipython

    del vars(figure)["_ipython_display_"]
    as_result = getattr(get_ipython().displayhook, "msg", None)  # the kernel's message for one
    if not (as_result and _awaits_pyplot(figure)):
        display.display(figure)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
