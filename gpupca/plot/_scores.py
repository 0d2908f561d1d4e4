"""The score plot."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from scipy import stats

from .._arrays.interchange import to_host
from .._arrays.types import Host
from .._sources import blocks_of
from ..analysis._checks import check_share
from ..analysis._labels import joined_index, sample_index
from ..analysis._model import score_rows
from ._colors import Coloring, color_rows, is_missing, key_title
from ._labels import label_points
from ._layout import FONT_SIZE, autoscale_with_margins, given_or_new_axes, shorten
from ._legend import draw_key
from ._model import check_plane, component_titles, unrotated

MAX_MARKERS = 20_000  # More are slow to draw and merge into a blot, so they are binned.
# In square points. Markers share the total, so that they shrink as they crowd.
TOTAL_MARKER_AREA = 8000
MIN_MARKER_AREA = 3
MAX_MARKER_AREA = 24
CELLS_PER_SIDE = 240  # A finer grid makes a lone point too small to see.
MAX_ROW_LABELS = 60  # More would hide the points.
FEWEST_FOR_AN_ELLIPSE = 4
MIN_CELL_OPACITY = 0.4  # Less hides a lone point, and more leaves little range for the density.


def scores(
    model: Any,
    X: Any,
    color: Any = None,
    *,
    pcs: Sequence[int] = (1, 2),
    labels: Any = None,
    ellipses: float | bool | None = None,
    ax: Axes | None = None,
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
    labels : bool or array-like of shape (n_samples,), optional
        Names for the rows, or True for X's index. None and "" leave a row unnamed. Of more than 60,
        those furthest from the centre are drawn.
    ellipses : float or bool, optional
        Draw for each class the ellipse that would hold this share of its rows, if they were normal.
        True is 0.95.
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
    ax, name_rows = draw_scores(model, X, color, check_plane(model, pcs), labels, ellipses, ax)
    name_rows()
    return ax


def draw_scores(
    model: Any,
    X: Any,
    color: Any,
    plane: list[int],
    labels: Any,
    ellipses: float | bool | None,
    ax: Axes | None,
    inches: tuple[float, float] | None = None,
) -> tuple[Axes, Callable[[], None]]:
    """Return the panel, and a function that names the rows once other names have their places."""
    coverage = 0.95 if ellipses is True else ellipses
    if coverage:
        check_share("ellipses", coverage)
    points, names = points_and_names(unrotated(model), X, plane, labels)
    coloring, titles = color_rows(color, len(points)), component_titles(model)
    order = drawing_order(coloring.groups)
    order = order[~np.isnan(points[order, 0])]  # A row that is all gaps has no scores.

    ax = given_or_new_axes(ax, inches)
    draw = draw_binned if len(points) > MAX_MARKERS else draw_markers
    draw(ax, points[order], coloring.colors[order])
    if coverage:
        draw_ellipses(ax, points, coloring, coverage)
    ax.set(xlabel=titles[plane[0]], ylabel=titles[plane[1]])
    draw_key(ax, coloring, key_title(color))
    return ax, partial(name_outermost, ax, points, names)


def points_and_names(model: Any, X: Any, plane: list[int], labels: Any) -> tuple[Host, Host | None]:
    parts, indexes = [], []
    for block in blocks_of(X) or [X]:
        block_scores = model.transform(block)
        parts.append(score_rows(model, block_scores, plane))
        if labels is True:
            indexes.append(sample_index(model, block, block_scores))
    points = np.concatenate(parts)
    if labels is None or labels is False:
        return points, None
    names = np.ravel(joined_index(indexes).to_numpy() if labels is True else to_host(labels))
    if len(names) != len(points):
        raise ValueError(f"labels has {len(names)} entries, and X has {len(points)} rows.")
    return points, names


def name_outermost(ax: Axes, points: Host, names: Host | None) -> None:
    if names is None:
        return
    centre, spread = np.nanmean(points, axis=0), np.nanstd(points, axis=0)
    distances = np.hypot(*((points - centre) / np.where(spread > 0, spread, 1)).T)
    outermost = np.argsort(-distances)[: np.count_nonzero(~np.isnan(distances))]
    named = (row for row in outermost if not is_missing(names[row]) and str(names[row]))
    rows = list(islice(named, MAX_ROW_LABELS))
    style: dict[str, Any] = {"fontsize": FONT_SIZE - 1, "color": "0.3"}
    label_points(
        ax, points[rows], [shorten(str(x)) for x in names[rows]], away_from=centre, **style
    )


def draw_ellipses(ax: Axes, points: Host, coloring: Coloring, coverage: float) -> None:
    for group in set(np.unique(coloring.groups)) - {coloring.unnamed_group}:
        (rows,) = np.nonzero((coloring.groups == group) & ~np.isnan(points[:, 0]))
        if (n := len(rows)) < FEWEST_FOR_AN_ELLIPSE:
            continue
        variances, axes = np.linalg.eigh(np.cov(points[rows].T))
        # Hotelling's limit for one more row of the class.
        limit = 2 * (n * n - 1) / (n * (n - 2)) * stats.f.ppf(coverage, 2, n - 2)
        height, width = 2 * np.sqrt(limit * np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(axes[1, 1], axes[0, 1]))
        color = coloring.colors[rows[0]] if coloring.color_scale is None else "0.3"
        centre = tuple(points[rows].mean(axis=0))
        ax.add_patch(
            Ellipse(centre, width, height, angle=angle, fill=False, color=color, zorder=1.5)
        )
    autoscale_with_margins(ax)


def drawing_order(groups: Host) -> Host:
    """Shuffle the rows so that the top layer holds equally many of each group, however rare."""
    group_sizes = np.bincount(groups)
    generator = np.random.default_rng(0)  # The same call should draw the same picture.
    depths = generator.random(len(groups)) * group_sizes[groups]
    return np.argsort(-depths)


def marker_area(n_points: int) -> float:
    return float(np.clip(TOTAL_MARKER_AREA / max(n_points, 1), MIN_MARKER_AREA, MAX_MARKER_AREA))


def draw_markers(ax: Axes, points: Host, colors: Host) -> None:
    ax.scatter(
        points[:, 0], points[:, 1], s=marker_area(len(points)), c=colors, alpha=0.8, linewidths=0
    )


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
