"""The scree plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ._host import Host
from ._layout import FONT_SIZE, given_or_new_axes
from ._model import variance_shares

MAX_CURVE_MARKERS = 50  # More would merge into a thick line.
SHARE_LIMITS = (0, 1.04)  # The excess keeps a curve that reaches 100% off the frame.
SIDE_MARGIN = 0.01  # As a share of the width of all the bars.
THRESHOLD_STYLE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}


def scree(model: Any, *, threshold: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw each component's share of the variance, and the cumulative curve.

    Parameters
    ----------
    model : PCA or IncrementalPCA
        A fitted model. Its `explained_variance_ratio_`, of shape (n_components,), is drawn.
    threshold : float, optional
        A share of the variance, strictly between 0 and 1. It is marked, together with the first
        component at which the cumulative curve exceeds it.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default, that of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The panel, with one bar for each component.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from gpupca import PCA, plot
    >>> X = [[9, 0, 0], [0, 3, 0], [0, 0, 1]]
    >>> ax = plot.scree(PCA().fit(X), threshold=0.95)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['each', 'cumulative', '95% at PC2']
    >>> plt.close(ax.figure)
    """
    shares = variance_shares(model)
    if threshold is not None and not 0 < threshold < 1:
        raise ValueError(f"threshold={threshold} is not between 0 and 1. For 95%, pass 0.95.")
    n_components = len(shares)
    numbers = np.arange(1, n_components + 1)
    cumulative = np.cumsum(shares, dtype=float)

    ax = given_or_new_axes(ax)
    # An outline keeps a bar visible when it is narrower than a pixel.
    bars = ax.bar(numbers, shares, color="C0", edgecolor="C0", linewidth=0.8, label="each")
    curve_format = "C1.-" if n_components <= MAX_CURVE_MARKERS else "C1-"
    (curve,) = ax.plot(numbers, cumulative, curve_format, label="cumulative")
    handles = [bars, curve]
    if threshold is not None:
        handles.append(mark_threshold(ax, cumulative, threshold))
    format_axes(ax, n_components)
    ax.legend(handles=handles, loc="best", fontsize=FONT_SIZE)
    return ax


def mark_threshold(ax: Axes, cumulative: Host, threshold: float) -> Line2D:
    """Return the horizontal line, which is labelled for the legend."""
    n_needed = int(np.searchsorted(cumulative, threshold, side="right")) + 1
    is_reached = n_needed <= len(cumulative)
    outcome = f"at PC{n_needed}" if is_reached else "not reached"
    line = ax.axhline(threshold, label=f"{100 * threshold:g}% {outcome}", **THRESHOLD_STYLE)
    if is_reached:
        ax.vlines(n_needed, 0, cumulative[n_needed - 1], **THRESHOLD_STYLE)
    return line


def format_axes(ax: Axes, n_components: int) -> None:
    ax.set(xlabel="Component", ylabel="Share of the variance", ylim=SHARE_LIMITS)
    ax.set_xlim(0.5 - SIDE_MARGIN * n_components, 0.5 + (1 + SIDE_MARGIN) * n_components)
    whole_numbers = MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5])
    ax.xaxis.set_major_locator(whole_numbers)
    ax.yaxis.set_major_formatter(PercentFormatter(xmax=1))
