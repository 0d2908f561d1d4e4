"""The key to a panel's colours: a legend beside or below it, or a colour bar."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from ._colors import Coloring
from ._layout import FONT_SIZE, PLAIN_TEXT, shorten

# A legend wider than this share of the panel goes below it, in columns.
MAX_SIDE_SHARE = 0.3
AXIS_LABEL_POINTS = 37  # The room that ticks and a label take below a panel.


def draw_key(ax: Axes, coloring: Coloring, title: str) -> None:
    """Draw whichever of a colour bar and a legend the colours need."""
    entries = coloring.legend_entries
    if coloring.color_scale is not None:
        ax.figure.colorbar(coloring.color_scale, ax=ax).set_label(title, **PLAIN_TEXT)
        if entries:
            draw_below(ax, entries, "", n_columns=1)
    elif entries:
        beside = draw_legend(ax, entries, title, loc="upper left", bbox_to_anchor=(1, 1))
        share = beside.get_window_extent().width / ax.bbox.width
        if share > MAX_SIDE_SHARE:
            draw_below(ax, entries, title, n_columns=max(math.floor(1.1 / share), 1))


def draw_below(ax: Axes, entries: list[tuple[str, Any]], title: str, *, n_columns: int) -> None:
    below = offset_copy(ax.transAxes, ax.figure.figure, y=-AXIS_LABEL_POINTS, units="points")
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    draw_legend(ax, entries, title, ncols=n_columns, columnspacing=0.8, **place)


def draw_legend(ax: Axes, entries: list[tuple[str, Any]], title: str, **place: Any) -> Legend:
    """It replaces any that the panel has."""
    markers = [Line2D([], [], color=color, marker="o", linestyle="") for _, color in entries]
    # The text is set afterwards, because legend() may drop a label that starts with "_".
    blanks = [""] * len(entries)
    compact: dict[str, Any] = {
        "frameon": False,
        "handlelength": 1,
        "handletextpad": 0.3,
        "borderaxespad": 0.2,
    }
    legend = ax.legend(markers, blanks, fontsize=FONT_SIZE, **compact, **place)
    legend.set_title(title)
    legend.get_title().set(**PLAIN_TEXT)
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=shorten(name), **PLAIN_TEXT)
    return legend
