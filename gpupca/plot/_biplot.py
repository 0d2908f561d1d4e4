"""Features as arrows: over the scores in a biplot, or in the circle of correlations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from .._arrays.types import Host
from ..analysis._checks import check_count
from ..analysis._model import correlations, loadings
from ._labels import label_points
from ._layout import FONT_SIZE, autoscale_with_margins, given_or_new_axes
from ._model import check_plane, component_titles, feature_names
from ._scores import draw_scores

BIPLOT_INCHES, CIRCLE_INCHES = (7.5, 6), (5.8, 5.6)
FLAT, FLAT_INCHES = 0.3, 3.8  # A cloud this much lower than wide gets a lower figure.
ARROW_REACH = 0.8  # As a share of the cloud's reach, so that the tips stay inside it.
ARROW_COLOR = "0.12"
CIRCLE_REACH = 1.25  # The names need room outside it.
GUIDE_STYLE: dict[str, Any] = {"color": "0.75", "linewidth": 0.7, "zorder": 0}


def biplot(
    model: Any,
    X: Any,
    color: Any = None,
    *,
    pcs: Sequence[int] = (1, 2),
    max_features: int = 8,
    labels: Any = None,
    ellipses: float | bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw `scores`, and the longest loadings in that plane as named arrows.

    Both axes have one scale, so angles are true. The top axis gives the arrows' own scale, and says
    how many are drawn.

    Parameters
    ----------
    model, X, color, pcs, labels, ellipses, ax
        As for `scores`.
    max_features : int, default=8
        The most arrows to draw.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The panel. Arrows have the features' names or labels, or else x0, x1 and so on.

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
    arrows = loadings(model)[:, plane]
    features = longest(arrows, max_features)
    is_new_figure = ax is None
    ax, name_rows = draw_scores(model, X, color, plane, labels, ellipses, ax, BIPLOT_INCHES)
    stretch = stretch_to_cloud(ax, arrows[features])
    draw_arrows(ax, stretch * arrows[features])
    autoscale_with_margins(ax)
    ax.set_aspect("equal", adjustable="datalim")
    if is_new_figure and ax.dataLim.height < FLAT * ax.dataLim.width:
        ax.figure.figure.set_figheight(FLAT_INCHES)

    scale = ax.secondary_xaxis(
        "top", functions=(lambda x: np.asarray(x) / stretch, lambda x: np.asarray(x) * stretch)
    )
    scale.set_xlabel(f"Loading{count_note(len(features), len(arrows))}", fontsize=FONT_SIZE + 1)
    scale.tick_params(labelsize=FONT_SIZE)
    label_points(ax, stretch * arrows[features], feature_names(model, features), are_tips=True)
    name_rows()
    return ax


def correlation_circle(
    model: Any, *, pcs: Sequence[int] = (1, 2), max_features: int = 15, ax: Axes | None = None
) -> Axes:
    """Draw each feature's correlations with two components. One on the circle lies in their plane.

    Parameters
    ----------
    model, pcs, ax
        As for `scores`.
    max_features : int, default=15
        The most arrows to draw. The longest are kept, and the other features are dots.

    Returns
    -------
    ax : matplotlib.axes.Axes

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from gpupca import PCA, plot
    >>> ax = plot.correlation_circle(PCA().fit([[0, 3], [0, -3], [1, 0], [-1, 0]]))
    >>> sorted(text.get_text() for text in ax.texts)
    ['x0', 'x1']
    >>> plt.close(ax.figure)
    """
    plane, titles = check_plane(model, pcs), component_titles(model)
    arrows = correlations(model)[:, plane]
    features = longest(arrows, max_features)

    ax = given_or_new_axes(ax, CIRCLE_INCHES)
    ax.add_patch(Circle((0, 0), 1, fill=False, **GUIDE_STYLE | {"color": "0.5"}))
    ax.axhline(0, **GUIDE_STYLE)
    ax.axvline(0, **GUIDE_STYLE)
    draw_arrows(ax, arrows[features])
    if len(features) < len(arrows):
        others = np.delete(arrows, features, axis=0)
        size, is_crowd = (2, True) if len(others) > 2000 else (4, False)
        ax.plot(
            *others.T, ".", color="lightsteelblue", markersize=size, zorder=0.5, rasterized=is_crowd
        )
        ax.set_title(
            f"Correlations{count_note(len(features), len(arrows))}", fontsize=FONT_SIZE + 1
        )
    reach, ticks = (-CIRCLE_REACH, CIRCLE_REACH), np.linspace(-1, 1, 5)
    ax.set(xlim=reach, ylim=reach, xticks=ticks, yticks=ticks, aspect="equal")
    ax.set(xlabel=titles[plane[0]], ylabel=titles[plane[1]])
    label_points(ax, arrows[features], feature_names(model, features), are_tips=True)
    return ax


def longest(arrows: Host, max_features: int) -> Host:
    """Return the indices of the longest arrows, longest first."""
    count = check_count("max_features", max_features)
    return np.argsort(-np.hypot(*arrows.T), kind="stable")[:count]


def count_note(n_drawn: int, n_features: int) -> str:
    return "" if n_drawn == n_features else f" (arrows: the longest {n_drawn:,} of {n_features:,})"


def stretch_to_cloud(ax: Axes, arrows: Host) -> float:
    cloud_reach = np.abs(ax.dataLim.get_points()).max(axis=0)
    # An axis on which all scores are 0 sets no limit.
    cloud_reach = np.where(cloud_reach > 0, cloud_reach, np.inf)
    largest_share = float(np.max(np.abs(arrows) / cloud_reach))
    return ARROW_REACH / (largest_share or 1)  # Constant data has nothing to stretch.


def draw_arrows(ax: Axes, tips: Host) -> None:
    origins = np.zeros(len(tips))
    in_data_units: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1}
    shaft: dict[str, Any] = {"units": "inches", "width": 0.013, "headwidth": 4.5, "headlength": 6}
    ax.quiver(origins, origins, *tips.T, color=ARROW_COLOR, zorder=2, **shaft, **in_data_units)
    ax.update_datalim([(0, 0), *tips])  # quiver() counts only the origins.
