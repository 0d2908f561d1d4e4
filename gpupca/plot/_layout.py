"""Panels, their sizes, and the text on them."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

FONT_SIZE = 8
# Names come from the user's data, where "$" and "_" are not mathematics.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": FONT_SIZE}
MAX_NAME_LENGTH = 28  # Longer names leave too little of the figure for the data.
POINTS_PER_INCH = 72


def shorten(name: str) -> str:
    one_line = " ".join(name.splitlines())
    if len(one_line) <= MAX_NAME_LENGTH:
        return one_line
    # The middle goes, since either end may be what tells two names apart.
    half = MAX_NAME_LENGTH // 2
    return f"{one_line[: half - 1]}…{one_line[-half:]}"


def given_or_new_axes(ax: Axes | None, inches: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    _, new_axes = plt.subplots(figsize=inches, layout="constrained")
    return new_axes


def size_in_points(ax: Axes) -> tuple[float, float]:
    """Lay the figure out, and return the panel's width and height."""
    figure = ax.figure.figure  # `ax.figure` may be a subfigure.
    engine = figure.get_layout_engine()
    if engine is not None:
        engine.execute(figure)
    width = ax.bbox.width * POINTS_PER_INCH / figure.dpi
    height = ax.bbox.height * POINTS_PER_INCH / figure.dpi
    return width, height


def autoscale_with_margins(ax: Axes) -> None:
    # An image pins the limits to its edges, which would put the farthest points under the frame.
    for artist in ax.get_children():
        artist.sticky_edges.x.clear()
        artist.sticky_edges.y.clear()
    ax.autoscale()
