"""The score plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ._colors import color_rows, draw_key, key_title
from ._host import Host
from ._layout import autoscale_with_margins, given_or_new_axes
from ._model import check_plane, component_titles, scores_in_plane

MAX_MARKERS = 20_000  # More are slow to draw and merge into a blot, so they are binned.
# In square points. Markers share the total, so that they shrink as they crowd.
TOTAL_MARKER_AREA = 8000
MIN_MARKER_AREA = 3
MAX_MARKER_AREA = 24
CELLS_PER_SIDE = 240  # A finer grid makes a lone point too small to see.
MIN_CELL_OPACITY = 0.4  # Less hides a lone point, and more leaves little range for the density.


def scores(
    model: Any, X: Any, color: Any = None, *, pcs: Sequence[int] = (1, 2), ax: Axes | None = None
) -> Axes:
    """Draw the rows of `X` in the plane of two components.

    Past 20,000 rows the points are binned into an image, whose opacity shows their density.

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
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default, that of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The panel, with n_samples markers or an RGBA image of shape (240, 240, 4).

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from gpupca import PCA, plot
    >>> X = [[3, 0], [-3, 0], [0, 1], [0, -1]]
    >>> ax = plot.scores(PCA().fit(X), X, color=["a", "a", "b", None])
    >>> ax.get_xlabel()
    'PC1 (90.0%)'
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['a', 'b', 'missing']
    >>> plt.close(ax.figure)
    """
    titles = component_titles(model)
    plane = check_plane(model, pcs)
    points = scores_in_plane(model, X, plane)
    coloring = color_rows(color, len(points))
    order = drawing_order(coloring.groups)

    ax = given_or_new_axes(ax)
    if len(points) > MAX_MARKERS:
        draw_binned(ax, points[order], coloring.colors[order])
    else:
        draw_markers(ax, points[order], coloring.colors[order])
    ax.set(xlabel=titles[plane[0]], ylabel=titles[plane[1]])
    draw_key(ax, coloring, key_title(color))
    return ax


def drawing_order(groups: Host) -> Host:
    """Shuffle the rows so that the top layer holds equally many of each group, however rare."""
    group_sizes = np.bincount(groups)
    generator = np.random.default_rng(0)  # The same call should draw the same picture.
    depths = generator.random(len(groups)) * group_sizes[groups]
    return np.argsort(-depths)


def draw_markers(ax: Axes, points: Host, colors: Host) -> None:
    area = np.clip(TOTAL_MARKER_AREA / len(points), MIN_MARKER_AREA, MAX_MARKER_AREA)
    ax.scatter(points[:, 0], points[:, 1], s=area, c=colors, alpha=0.8, linewidths=0)


def draw_binned(ax: Axes, points: Host, colors: Host) -> None:
    """Give each cell of a grid the colour of its last point, and an opacity from its count."""
    lower_left = points.min(axis=0)
    spans = np.ptp(points, axis=0)
    spans[spans == 0] = 1  # Constant scores still need a grid with an area.
    positions = (points - lower_left) / spans * CELLS_PER_SIDE
    # The largest score lies on the far edge, which belongs to the last cell.
    columns, rows = np.minimum(positions, CELLS_PER_SIDE - 1).astype(int).T
    cells = rows * CELLS_PER_SIDE + columns

    n_cells = CELLS_PER_SIDE**2
    cell_colors = np.zeros((n_cells, 4))
    cell_colors[cells] = colors
    log_counts = np.log1p(np.bincount(cells, minlength=n_cells))
    opacities = MIN_CELL_OPACITY + (1 - MIN_CELL_OPACITY) * log_counts / log_counts.max()
    cell_colors[:, 3] *= opacities

    left, bottom = lower_left
    right, top = lower_left + spans
    picture = cell_colors.reshape(CELLS_PER_SIDE, CELLS_PER_SIDE, 4)
    ax.imshow(picture, origin="lower", extent=(left, right, bottom, top), aspect="auto")
    autoscale_with_margins(ax)
