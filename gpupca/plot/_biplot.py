"""The biplot: a score plot with loadings as labelled arrows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text
from scipy.optimize import isotonic_regression

from ._host import Host
from ._layout import FONT_SIZE, PLAIN_TEXT, autoscale_with_margins, size_in_points
from ._model import check_plane, feature_names, loadings_in_plane
from ._scores import scores
from ._selection import check_count, indices_of_largest

FIGURE_INCHES = (9, 5.5)  # The names need room beside the cloud.
ARROW_REACH = 0.8  # As a share of the cloud's reach, so that the tips stay inside it.

# As shares of the panel's height. The stack of names stays clear of the frame.
STACK_BOTTOM = 0.04
STACK_TOP = 0.96
STACK_HEIGHT = 0.92
# As shares of the panel's width.
MAX_NAME_WIDTH = 0.33  # A wider name shrinks, to leave room for the cloud.
NAME_PADDING = 0.02
# As multiples of the font size. Crowded names first close up, and then shrink.
LINE_SPACING = 1.6
MIN_LINE_SPACING = 1.4

NAME_BACKGROUND = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
LEADER_STYLE = {"arrowstyle": "-", "color": "0.5", "linewidth": 0.5}


@dataclass(frozen=True, kw_only=True)
class Side:
    """Where the names stand on one side of the panel."""

    name_x: float  # As a share of the panel's width.
    alignment: str
    leader_start: tuple[float, float]  # As shares of the name's width and height.


LEFT = Side(name_x=0.015, alignment="left", leader_start=(1, 0.5))
RIGHT = Side(name_x=0.985, alignment="right", leader_start=(0, 0.5))


def biplot(
    model: Any,
    X: Any,
    color: Any = None,
    *,
    pcs: Sequence[int] = (1, 2),
    max_features: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw `scores`, and the longest loadings in that plane as labelled arrows.

    One factor stretches all the arrows to the size of the cloud.

    Parameters
    ----------
    model : PCA or IncrementalPCA
        A fitted model with at least two components.
    X : array-like of shape (n_samples, n_features)
        The rows to draw, in any container that `model.transform` takes.
    color : array-like of shape (n_samples,), optional
        Strings, booleans, categoricals and up to 18 distinct whole numbers are classes, with a
        legend. Other numbers get a colour bar. Rows whose entry is missing or infinite are grey.
        By default, all rows have one colour.
    pcs : pair of int, default=(1, 2)
        The components on the horizontal and vertical axes, numbered from 1.
    max_features : int, default=8
        The most arrows to draw.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default, that of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The panel, with the scores and min(max_features, n_features) arrows. The arrows are named
        from `feature_names_in_` if the model has it, and otherwise x0, x1 and so on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from gpupca import PCA, plot
    >>> X = [[0, 3], [0, -3], [1, 0], [-1, 0]]
    >>> ax = plot.biplot(PCA().fit(X), X, max_features=1)
    >>> [text.get_text() for text in ax.texts]
    ['x1']
    >>> plt.close(ax.figure)
    """
    plane = check_plane(model, pcs)
    max_features = check_count("max_features", max_features)
    loadings = loadings_in_plane(model, plane)
    lengths = np.hypot(loadings[:, 0], loadings[:, 1])
    features = indices_of_largest(lengths, max_features)

    is_new_figure = ax is None
    ax = scores(model, X, color, pcs=pcs, ax=ax)
    if is_new_figure:
        ax.figure.figure.set_size_inches(FIGURE_INCHES)
    tips = stretch_to_cloud(ax, loadings[features])
    draw_arrows(ax, tips)
    name_arrows(ax, tips, feature_names(model, features))
    return ax


def stretch_to_cloud(ax: Axes, loadings: Host) -> Host:
    cloud_reach = np.abs(ax.dataLim.get_points()).max(axis=0)
    # An axis on which all scores are 0 sets no limit.
    cloud_reach = np.where(cloud_reach > 0, cloud_reach, np.inf)
    largest_share = float(np.max(np.abs(loadings) / cloud_reach))
    if largest_share == 0:  # Constant data has nothing to stretch.
        largest_share = 1
    return loadings * (ARROW_REACH / largest_share)


def draw_arrows(ax: Axes, tips: Host) -> None:
    origins = np.zeros(len(tips))
    x, y = tips.T
    in_data_units: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1}
    ax.quiver(origins, origins, x, y, width=0.004, color="0.15", **in_data_units)
    ax.update_datalim([(0, 0), *tips])  # quiver() counts only the origins.
    autoscale_with_margins(ax)


def name_arrows(ax: Axes, tips: Host, names: list[str]) -> None:
    """Stack the names in a margin on either side, each tied to its arrow by a leader line.

    Correlated features have nearly the same arrow, so names at the tips would overlap.
    """
    left, right = ax.get_xlim()
    _, panel_height = size_in_points(ax)
    lowest_first = np.argsort(tips[:, 1])
    points_right = tips[lowest_first, 0] >= 0

    margins = []
    for side, arrows in ((LEFT, lowest_first[~points_right]), (RIGHT, lowest_first[points_right])):
        side_names = [names[arrow] for arrow in arrows]
        margins.append(stack_names(ax, side, tips[arrows], side_names, panel_height))

    left_margin, right_margin = margins
    widened_span = (right - left) / (1 - sum(margins))
    ax.set_xlim(left - left_margin * widened_span, right + right_margin * widened_span)


def stack_names(ax: Axes, side: Side, tips: Host, names: list[str], panel_height: float) -> float:
    """Name tips that come lowest first, and return the share of the panel's width they need."""
    if not names:
        return 0.0
    bottom, top = ax.get_ylim()
    tip_heights = (tips[:, 1] - bottom) / (top - bottom)
    spacing = min(LINE_SPACING * FONT_SIZE / panel_height, STACK_HEIGHT / len(names))
    name_heights = spread_apart(tip_heights, spacing)
    scale_to_fit_height = spacing * panel_height / (MIN_LINE_SPACING * FONT_SIZE)

    widest = 0.0
    for name, tip, height in zip(names, tips, name_heights, strict=True):
        text = draw_name(ax, side, name, tip, height)
        # An annotation's own extent would include its leader line.
        width = Text.get_window_extent(text).width / ax.bbox.width
        scale_to_fit_width = MAX_NAME_WIDTH / max(width, MAX_NAME_WIDTH)
        font_scale = min(1, scale_to_fit_height, scale_to_fit_width)
        text.set_fontsize(font_scale * FONT_SIZE)
        widest = max(widest, font_scale * width)
    return widest + NAME_PADDING


def spread_apart(heights: Host, spacing: float) -> Host:
    """Return the nearest heights that are in order, `spacing` apart and inside the stack."""
    # Without these offsets, heights need only be in order, which is isotonic regression.
    offsets = spacing * np.arange(len(heights))
    bases = isotonic_regression(heights - offsets).x
    spread: Host = bases.clip(STACK_BOTTOM, STACK_TOP - offsets[-1]) + offsets
    return spread


def draw_name(ax: Axes, side: Side, name: str, tip: Host, height: float) -> Text:
    text = ax.annotate(
        name,
        xy=tuple(tip),
        xytext=(side.name_x, height),
        textcoords="axes fraction",
        horizontalalignment=side.alignment,
        verticalalignment="center",
        bbox=NAME_BACKGROUND,
        arrowprops={**LEADER_STYLE, "relpos": side.leader_start},
        **PLAIN_TEXT,
    )
    text.set_in_layout(False)  # It lies inside the panel, and needs no room around it.
    return text
