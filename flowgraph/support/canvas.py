"""matplotlib figures without pyplot. Importing this imports matplotlib, which is slow."""

import io

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A figure that a notebook can show although pyplot has never heard of it."""

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
