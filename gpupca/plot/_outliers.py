"""The chart of Hotelling's T² against the residual Q."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .. import analysis
from .._arrays.types import Host
from ..analysis._checks import check_count
from ._labels import label_points
from ._layout import FONT_SIZE, given_or_new_axes, shorten
from ._scores import MAX_MARKERS, marker_area

# An axis turns logarithmic past its limit when some row is this many times further out.
FAR_OUT = 8
NO_RESIDUAL = "Residual Q (the components leave none)"
LIMIT_STYLE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}


def outliers(
    model: Any,
    X: Any,
    alpha: float = 0.01,
    *,
    reference: Any = None,
    max_labels: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row's distance along the components against its distance from them.

    Parameters
    ----------
    model, X, alpha, reference
        As for `gpupca.analysis.outliers`, whose limits are drawn as lines.
    max_labels : int, default=8
        The most flagged rows to name, by X's index. Those furthest past a limit are named.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default, that of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from gpupca import PCA, plot
    >>> X = np.random.default_rng(0).normal(size=(500, 4)) * [9, 5, 1, 1]
    >>> ax = plot.outliers(PCA(2).fit(X), [[9, 5, 1, 0], [0, 0, 0, 9]])
    >>> [text.get_text() for text in ax.texts]
    ['1']
    >>> plt.close(ax.figure)
    """
    count = check_count("max_labels", max_labels)
    table = analysis.outliers(model, X, alpha, reference=reference)
    points, limits = table[["T2", "Q"]].to_numpy(), table[["T2_limit", "Q_limit"]].to_numpy()
    # Gaps give each row limits of its own. Scaling the rows to the usual ones keeps the lines true.
    usual = np.median(limits, axis=0)
    points = points * np.divide(usual, limits, out=np.ones_like(limits), where=limits != usual)
    note = ", allowing for gaps" * bool((limits != usual).any())
    limits, q_label = usual, f"Residual Q{note}"
    if model.noise_variance_ == 0 and not (points[:, 1] > limits[1]).any():
        points, limits, q_label = points * [1, 0], np.array([limits[0], np.inf]), NO_RESIDUAL
    is_flagged, ax = table["outlier"].to_numpy(), given_or_new_axes(ax)

    size = marker_area(len(points)) ** 0.5
    style: dict[str, Any] = {
        "markeredgewidth": 0,
        "rasterized": len(points) > MAX_MARKERS,
        "clip_on": False,
    }
    ax.plot(*points[~is_flagged].T, "C0o", markersize=size, alpha=0.6, **style)
    ax.plot(*points[is_flagged].T, "C3o", markersize=max(size, 3), alpha=0.8, **style)
    for name, draw_line, values, limit in zip(
        "xy", (ax.axvline, ax.axhline), points.T, limits, strict=True
    ):
        if 0 < limit < np.inf:
            draw_line(limit, **LIMIT_STYLE)
        ax.set(**axis_settings(name, values, limit))
    flagged = f"{is_flagged.sum():,} of {len(points):,} rows flagged at alpha={alpha:g}"
    ax.set_title(flagged, fontsize=FONT_SIZE + 1)
    ax.set(xlabel=f"Hotelling's T²{note}", ylabel=q_label)

    excess = (points / np.where(limits > 0, limits, np.inf)).max(axis=1)
    worst = np.flatnonzero(is_flagged)[np.argsort(-excess[is_flagged], kind="stable")[:count]]
    label_points(ax, points[worst], [shorten(str(name)) for name in table.index[worst]])
    return ax


def axis_settings(name: str, values: Host, limit: float) -> dict[str, Any]:
    known = values[np.isfinite(values)]
    largest = max(known.max(initial=0), limit if limit < np.inf else 0) or 1
    if largest > FAR_OUT * limit > 0:
        lowest = max(min(np.quantile(known, 0.01), limit / 2), limit / 100)
        return {f"{name}scale": "log", f"{name}lim": (lowest, 1.5 * largest)}
    return {f"{name}lim": (0, 1.08 * largest)}
