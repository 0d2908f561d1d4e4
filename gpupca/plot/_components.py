"""The components against the features: as a heat map, or as lines over an ordered axis."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from .._arrays.types import Host
from ..analysis._checks import check_count
from ._layout import FONT_SIZE, PLAIN_TEXT, given_or_new_axes, size_in_points
from ._model import feature_names, leading_components

FIGURE_INCHES = (8, 5.5)
TICK_SPACING = 1.25  # As a multiple of the font size. Closer labels would touch.
# Labels take room from the panel, whose size limits their number. A second round settles both.
LABELLING_ROUNDS = 2
# Features are taken to be in order when neighbours' weights are correlated this much.
SMOOTH = 0.8
LINE_REACH = 0.55  # A line's largest weight, as a share of the distance between two lines.


def components(
    model: Any,
    *,
    max_components: int = 15,
    max_features: int = 40,
    kind: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Draw `components_` as a heat map centred on 0, or as one line for each component.

    Parameters
    ----------
    model : PCA or IncrementalPCA
        A fitted model, whose `components_` has shape (n_components, n_features).
    max_components : int, default=15
        The most components to draw. The leading ones are kept.
    max_features : int, default=40
        The most columns in a heat map. The components take turns to pick their heaviest features,
        which are then grouped by component.
    kind : {"auto", "heatmap", "lines"}, default="auto"
        "auto" draws lines if there are more features than that and they are ordered: labelled by
        rising or falling numbers or dates, or with weights that change smoothly.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default, that of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from gpupca import PCA, plot
    >>> X = [[9, 0, 0], [0, 3, 0], [0, 0, 1]]
    >>> ax = plot.components(PCA(2).fit(X))
    >>> ax.images[0].get_array().shape
    (2, 3)
    >>> plt.close(ax.figure)
    """
    titles, weights = leading_components(model, max_components)
    max_features = check_count("max_features", max_features)
    if kind not in ("auto", "heatmap", "lines"):
        raise ValueError(f"kind={kind!r} is not known. Pass 'auto', 'heatmap' or 'lines'.")
    positions, n_features = ordered_positions(model), weights.shape[1]
    if kind == "auto" and n_features > max_features:
        is_one_axis = len(getattr(model, "feature_shape_", ())) < 2
        kind = "lines" if positions is not None or (is_one_axis and is_smooth(weights)) else kind

    ax = given_or_new_axes(ax, FIGURE_INCHES)
    ax.grid(False)
    if kind == "lines":
        draw_lines(ax, model, positions, weights, titles)
    else:
        draw_heat_map(ax, model, weights, titles, max_features)
    return ax


def ordered_positions(model: Any) -> Host | None:
    """Return the features' labels as numbers or dates, if they run one way and do not count."""
    labels = np.asarray(getattr(model, "feature_labels_", ["none"]))
    try:
        positions = labels if labels.dtype.kind == "M" else labels.astype(float)
    except ValueError:
        return None
    rises, falls = positions[1:] > positions[:-1], positions[1:] < positions[:-1]
    only_counts = labels.dtype.kind != "M" and np.array_equal(positions, np.arange(len(labels)))
    return positions if (rises.all() or falls.all()) and not only_counts else None


def is_smooth(weights: Host) -> bool:
    centred = weights[:3] - weights[:3].mean(axis=1, keepdims=True)
    return bool(np.sum(centred[:, 1:] * centred[:, :-1]) > SMOOTH * np.sum(centred**2))


def draw_lines(
    ax: Axes, model: Any, positions: Host | None, weights: Host, titles: list[str]
) -> None:
    """Stack the lines on one scale, each about its own zero."""
    features, largest = np.arange(weights.shape[1]), float(np.abs(weights).max()) or 1
    is_dropped = getattr(model, "feature_weight_", np.ones(len(features))) == 0
    x, stretch = features if positions is None else positions, LINE_REACH / largest
    for row, line in enumerate(np.where(is_dropped, np.nan, weights)):
        heights = row - stretch * line  # The axis runs downwards.
        ax.axhline(row, color="0.75", linewidth=0.6)
        ax.fill_between(x, row, heights, color=f"C{row % 10}", alpha=0.2, linewidth=0)
        ax.plot(x, heights, color=f"C{row % 10}", linewidth=1.2)
    ax.set_ylim(len(weights) - 0.3, -0.7)
    ax.set_ylabel(f"Weight (zero lines are {1 / stretch:.2g} apart)")
    ax.margins(x=0)
    width, height = size_in_points(ax)
    set_ticks_that_fit(ax.yaxis, titles, length=height, rotation=0)
    if positions is None and hasattr(model, "feature_names_in_"):
        set_ticks_that_fit(ax.xaxis, feature_names(model, features), length=width / 2, rotation=90)
    else:
        ax.set_xlabel(
            str(getattr(model.component_maps_, "dims", ["Feature"])[-1]), parse_math=False
        )


def draw_heat_map(
    ax: Axes, model: Any, weights: Host, titles: list[str], max_features: int
) -> None:
    n_features, limit = weights.shape[1], np.abs(weights).max()
    features = np.arange(n_features)
    if n_features > max_features:
        features, owners = leaders(weights, max_features)
        for edge in np.flatnonzero(np.diff(owners)):
            ax.axvline(edge + 0.5, color="white", linewidth=2.5)
        ax.set_xlabel(f"Each component's heaviest features: {len(features):,} of {n_features:,}")
    image = ax.imshow(weights[:, features], cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Weight")
    names = feature_names(model, features)
    for _ in range(LABELLING_ROUNDS):
        width, height = size_in_points(ax)
        set_ticks_that_fit(ax.xaxis, names, length=width, rotation=90)
        set_ticks_that_fit(ax.yaxis, titles, length=height, rotation=0)


def leaders(weights: Host, count: int) -> tuple[Host, Host]:
    """Let the components pick features in turn. Return them by component, and which picked each."""
    sizes, features = np.abs(weights), np.empty(count, int)
    owners = np.arange(count) % len(weights)
    for turn, owner in enumerate(owners):
        features[turn] = sizes[owner].argmax()
        sizes[:, features[turn]] = -1
    order = np.argsort(owners, kind="stable")
    return features[order], owners[order]


def set_ticks_that_fit(axis: Axis, labels: list[str], *, length: float, rotation: int) -> None:
    length_needed = len(labels) * TICK_SPACING * FONT_SIZE
    step = math.ceil(length_needed / length)
    positions = range(0, len(labels), step)
    axis.set_ticks(positions, labels[::step], rotation=rotation, **PLAIN_TEXT)
