"""The scree plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from .._arrays.types import Host
from ..analysis._checks import check_share
from ._layout import FONT_SIZE, given_or_new_axes
from ._model import variance_shares

MAX_BARS = 50  # More would merge into a block, so they become a line.
CUMULATIVE_LIMITS = (0, 1.04)  # The excess keeps a curve that reaches 100% off the frame.
SIDE_MARGIN = 0.01  # As a share of the width of all the bars.
FAINTEST = 1e-12  # As a share of the largest. Anything less is rounding, and stretches a log axis.
DOMINANT = 20  # Beside a share this many times the next, the others would be a few pixels tall.
SAME_VARIANCE = 1e-3
THRESHOLD_STYLE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}
AS_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.6g}%")


def scree(
    model: Any,
    *,
    threshold: float | None = None,
    log: bool | None = None,
    parallel: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each component's share of the variance, and on a second axis the cumulative curve.

    Parameters
    ----------
    model : PCA or IncrementalPCA
        A fitted model. Its `explained_variance_ratio_`, of shape (n_components,), is drawn.
    threshold : float, optional
        A share of the variance, strictly between 0 and 1. It is marked, together with the first
        component at which the cumulative curve exceeds it.
    log : bool, optional
        Draw the shares on a log axis. By default, only if the first is over 20 times the second.
    parallel : gpupca.analysis.ParallelAnalysis, optional
        Of the same data and scaling. Its null quantiles are drawn.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default, that of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The panel, with a bar for each of up to 50 components, or else a line.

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
    if threshold is not None:
        check_share("threshold", threshold)
    null = None if parallel is None else null_shares(model, parallel)[: len(shares)]
    numbers, cumulative = np.arange(1, len(shares) + 1), np.cumsum(shares, dtype=float)
    if log is None:
        log = len(shares) > 2 and bool(0 < DOMINANT * shares[1] < shares[0])
    marker, log = "." * (len(shares) <= MAX_BARS), log and bool(shares.any())

    ax = given_or_new_axes(ax)
    if log or not marker:
        shown = np.where(shares > FAINTEST * shares.max(), shares, np.nan) if log else shares
        handles: list[Any] = ax.plot(numbers, shown, f"C0{marker}-", label="each")
    else:
        handles = [ax.bar(numbers, shares, color="C0", label="each")]
    if null is not None:
        label = f"shuffled: keep {parallel.n_components}"
        null = np.where(null > FAINTEST * shares.max(), null, np.nan)
        handles += ax.plot(numbers[: len(null)], null, "k:", label=label)
    format_shares(ax, len(shares), log=log)

    second: Any = ax.twinx()
    handles += second.plot(numbers, cumulative, f"C1{marker}-", label="cumulative")
    if threshold is not None:
        handles.append(mark_threshold(second, cumulative, threshold))
    top = min(1.1 * max(cumulative[-1], threshold or 0) or 1, CUMULATIVE_LIMITS[1])
    second.set(ylabel="Cumulative share", ylim=(0, top))
    second.yaxis.set_major_formatter(AS_PERCENT)
    second.yaxis.label.set_color("C1")
    second.tick_params(axis="y", labelcolor="C1")
    second.grid(False)
    # Above the panel, it hides no curve of either axis.
    place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
    ax.legend(handles=handles, ncols=2 if len(handles) > 3 else 3, fontsize=FONT_SIZE, **place)
    return ax


def null_shares(model: Any, parallel: Any) -> Host:
    """Return the null quantiles as shares, if they belong to this model's spectrum."""
    shares, variances = variance_shares(model), parallel.variances.to_numpy()
    count, total = min(len(shares), len(variances)), variances[0] / (shares[0] or 1) or 1
    if np.abs(variances[:count] / total - shares[:count]).max() > SAME_VARIANCE * shares[0]:
        raise ValueError(
            "parallel is of other variances than the model's. Draw it with a model of the same "
            "rows and options: centred, without sample_weight, and with the same missing, "
            f"feature_weight and standardize (the model has standardize={model.standardize!r})."
        )
    null: Host = parallel.null_quantiles.to_numpy() / total
    return null


def mark_threshold(ax: Axes, cumulative: Host, threshold: float) -> Line2D:
    """Return the horizontal line, which is labelled for the legend."""
    n_needed = int(np.searchsorted(cumulative, threshold, side="right")) + 1
    is_reached = n_needed <= len(cumulative)
    outcome = f"at PC{n_needed}" if is_reached else "not reached"
    line = ax.axhline(threshold, label=f"{100 * threshold:g}% {outcome}", **THRESHOLD_STYLE)
    if is_reached:
        ax.vlines(n_needed, 0, cumulative[n_needed - 1], **THRESHOLD_STYLE)
    return line


def format_shares(ax: Axes, n_components: int, *, log: bool) -> None:
    ax.set(xlabel="Component", ylabel="Share of the variance")
    ax.set_xlim(0.5 - SIDE_MARGIN * n_components, 0.5 + (1 + SIDE_MARGIN) * n_components)
    whole_numbers = MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5])
    ax.xaxis.set_major_locator(whole_numbers)
    if log:
        ax.set_yscale("log")
        low, high = ax.get_ylim()
        ax.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(AS_PERCENT)
