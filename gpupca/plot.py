"""The standard pictures of a fitted PCA. Components are numbered from 1, as on the axes."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from array_api_compat import is_dask_array
from scipy.optimize import isotonic_regression
from sklearn.utils.validation import check_is_fitted

from ._backends.interchange import to_host
from ._core.arrays import Host

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize, to_rgba_array
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.text import Text
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError(
        "gpupca.plot needs matplotlib. Install the plot extra: pip install 'gpupca[plot]'"
    ) from error

__all__ = ["biplot", "components", "images", "scores", "scree"]

_MAX_MARKERS = 20_000  # More markers are slow to draw and merge into a blot, so they are binned.
_CELLS = 240  # A side of that grid. A finer one makes a lone point too small to see.
_MAX_NAME = 28  # Longer names leave too little of the figure for the data.
_MAX_MARGIN = 0.33  # The share of a biplot's width that a name may take before its type shrinks.
_FONT = 8
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": _FONT}
# tab20's strong shades and then its pale ones, less the greys, which mean "other" and "missing".
_PALETTE = plt.colormaps["tab20"](
    [i for start in (0, 1) for i in range(start, 20, 2) if i // 2 != 7]
)
_OTHER, _MISSING = to_rgba_array(["0.35", "0.7"])
# Each row's colour and group, the legend's entries, and the scale of any colour bar.
_Paint = tuple[Host, Host, list[tuple[str, Any]], ScalarMappable | None]


def scree(model: Any, *, threshold: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw each component's share of the variance, and the cumulative curve.

    Parameters
    ----------
    model : fitted PCA or IncrementalPCA
    threshold : float between 0 and 1, optional
        A share of the variance to mark, with the number of components that reach it.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import gpupca
    >>> ax = scree(gpupca.PCA().fit(np.diag([9, 3, 1])), threshold=0.95)
    >>> ax.get_legend().get_texts()[-1].get_text()
    '95% at PC2'
    >>> plt.close(ax.figure)
    """
    shares = _shares(model)
    if threshold is not None and not 0 < threshold < 1:
        raise ValueError(f"threshold={threshold} is not between 0 and 1. For 95%, pass 0.95.")
    ax = _panel(ax)
    numbers, total = np.arange(1, len(shares) + 1), np.cumsum(shares, dtype=float)
    few = len(shares) <= 50
    # An outline keeps a bar visible when it is narrower than a pixel.
    bars = ax.bar(numbers, shares, color="C0", edgecolor="C0", linewidth=0.8, label="each")
    handles = [bars, *ax.plot(numbers, total, "C1.-" if few else "C1-", label="cumulative")]
    if threshold is not None:
        count = int(np.searchsorted(total, threshold, side="right")) + 1
        reached = count <= len(total)
        label = f"{100 * threshold:g}% " + (f"at PC{count}" if reached else "not reached")
        handles.append(ax.axhline(threshold, color="0.4", linestyle="--", lw=1, label=label))
        if reached:
            ax.vlines(count, 0, total[count - 1], color="0.4", linestyle="--", lw=1)
    ax.set(xlabel="Component", ylabel="Share of the variance", ylim=(0, 1.04))
    ax.set_xlim(0.5 - 0.01 * len(shares), 0.5 + 1.01 * len(shares))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(handles=handles, loc="best", fontsize=_FONT)
    return ax


def scores(
    model: Any, X: Any, color: Any = None, *, pcs: Sequence[int] = (1, 2), ax: Axes | None = None
) -> Axes:
    """Draw the rows of `X` in the plane of two components.

    Past 20,000 rows the points are binned into an image, whose opacity shows their density.

    Parameters
    ----------
    model : fitted PCA or IncrementalPCA
    X : anything that `model.transform` takes
    color : array of shape (n_samples,), optional
        Strings, booleans, categoricals and up to 18 distinct whole numbers are classes, with a
        legend. Other numbers get a colour bar. Rows whose entry is missing or infinite are grey.
    pcs : pair of int
        The components on the horizontal and vertical axes, numbered from 1.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import gpupca
    >>> X = [[3, 0], [-3, 0], [0, 1], [0, -1]]
    >>> ax = scores(gpupca.PCA().fit(X), X, color=["a", "a", "b", None])
    >>> ax.get_xlabel()
    'PC1 (90.0%)'
    >>> plt.close(ax.figure)
    """
    titles, plane = _titles(model), _plane(model, pcs)
    points = _host(model.transform(X))[:, plane].astype(float)
    colors, groups, legend, scale = _paint(color, len(points))
    # Shuffled so that the top layer holds equally many points of each class, however rare.
    depth = np.random.default_rng(0).random(len(points)) * np.bincount(groups)[groups]
    order = np.argsort(-depth)
    ax = _panel(ax)
    if len(points) > _MAX_MARKERS:
        _draw_binned(ax, points[order], colors[order])
    else:
        size = np.clip(8000 / len(points), 3, 24)
        ax.scatter(points[order, 0], points[order, 1], size, colors[order], alpha=0.8, linewidths=0)
    ax.set(xlabel=titles[plane[0]], ylabel=titles[plane[1]])
    name = getattr(color, "name", None)
    name = _shorten(name) if isinstance(name, str) and not is_dask_array(color) else ""
    if scale is not None:
        ax.figure.colorbar(scale, ax=ax).set_label(name, **_PLAIN)
    if legend:
        marks = [Line2D([], [], color=shade, marker="o", linestyle="") for _, shade in legend]
        corner: Any = "lower right" if scale else "upper left"  # Clear of any colour bar.
        # The text is set afterwards, because legend() may drop a label that starts with "_".
        box = ax.legend(marks, [""] * len(marks), loc=corner, bbox_to_anchor=(1, 1), fontsize=_FONT)
        box.set_frame_on(False)
        box.set_title("" if scale else name)
        box.get_title().set(**_PLAIN)
        for text, (label, _) in zip(box.get_texts(), legend, strict=True):
            text.set(text=_shorten(label), **_PLAIN)
    return ax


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
    model, X, color, pcs, ax
        As for `scores`.
    max_features : int
        The most arrows to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import gpupca
    >>> X = [[0, 3], [0, -3], [1, 0], [-1, 0]]
    >>> ax = biplot(gpupca.PCA().fit(X), X, max_features=1)
    >>> ax.texts[0].get_text()
    'x1'
    >>> plt.close(ax.figure)
    """
    plane = _plane(model, pcs)
    loadings = model.components_[plane].T * np.sqrt(model.explained_variance_[plane], dtype=float)
    chosen = _strongest(np.hypot(*loadings.T), max_features)
    own, ax = ax is None, scores(model, X, color, pcs=pcs, ax=ax)
    if own:
        ax.figure.figure.set_size_inches(9, 5.5)  # The names need room beside the cloud.
    reach = np.abs(ax.dataLim.get_points()).max(axis=0)
    tips = loadings[chosen]
    tips *= 0.8 / (np.max(np.abs(tips) / np.where(reach > 0, reach, np.inf)) or 1)
    x, y, zero = tips[:, 0], tips[:, 1], np.zeros(len(tips))
    ax.quiver(zero, zero, x, y, angles="xy", scale_units="xy", scale=1, width=0.004, color="0.15")
    ax.update_datalim([(0, 0), *tips])
    ax.use_sticky_edges = False
    ax.autoscale()
    _label_tips(ax, tips, _names(model, chosen))
    return ax


def components(
    model: Any, *, max_components: int = 15, max_features: int = 40, ax: Axes | None = None
) -> Axes:
    """Draw `components_` as a heat map, on a diverging scale centred on 0.

    Parameters
    ----------
    model : fitted PCA or IncrementalPCA
    max_components : int
        The most rows to draw.
    max_features : int
        The most columns to draw. Those that hold the largest weights are kept, in their order.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import gpupca
    >>> ax = components(gpupca.PCA(2).fit(np.diag([9, 3, 1])))
    >>> ax.images[0].get_array().shape
    (2, 3)
    >>> plt.close(ax.figure)
    """
    titles = _titles(model)[: _count("max_components", max_components)]
    weights = model.components_[: len(titles)]
    chosen = _strongest(np.abs(weights).max(axis=0), max_features)
    ax = _panel(ax, (8, 5.5))
    limit = np.abs(weights).max()
    image = ax.imshow(weights[:, chosen], "RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Weight")
    ax.grid(False)
    if len(chosen) < weights.shape[1]:
        ax.set_xlabel(f"The {len(chosen):,} of {weights.shape[1]:,} features with most weight")
    names = _names(model, chosen)
    for _ in range(2):  # The labels take room from the panel, and its size limits their number.
        sides = zip((ax.xaxis, ax.yaxis), (names, titles), _size(ax), (90, 0), strict=True)
        for axis, labels, length, angle in sides:
            step = math.ceil(len(labels) * 1.25 * _FONT / length)
            axis.set_ticks(range(0, len(labels), step), labels[::step], rotation=angle, **_PLAIN)
    return ax


def images(model: Any, shape: Sequence[int], *, max_components: int = 15) -> Figure:
    """Draw components as pictures, each on its own scale, with mid-grey for 0.

    Parameters
    ----------
    model : fitted PCA or IncrementalPCA
    shape : tuple of int
        A row's shape before it was flattened: (height, width), with 1 or 3 channels optionally
        last or first.
    max_components : int
        The most pictures to draw.

    Returns
    -------
    Figure

    Examples
    --------
    >>> import gpupca
    >>> figure = images(gpupca.PCA(4).fit(np.tri(6)), (2, 3))
    >>> len(figure.axes)
    4
    >>> plt.close(figure)
    """
    titles = _titles(model)[: _count("max_components", max_components)]
    width, sides = model.components_.shape[1], np.atleast_1d(shape).tolist()
    full = [*sides, 1] if len(sides) == 2 else sides
    if len(full) != 3 or min(full) < 1 or math.prod(full) != width or not {1, 3} & {*full[::2]}:
        raise ValueError(
            f"shape={shape} is not that of a picture of the model's {width} features. Pass (height,"
            f" width), (height, width, 3) or (3, height, width), with a product of {width}."
        )
    pictures = model.components_[: len(titles)].reshape(-1, *full)
    if full[2] not in (1, 3):
        pictures = np.moveaxis(pictures, 1, -1)
    columns = min(len(titles), max(5, math.isqrt(len(titles))))
    rows = math.ceil(len(titles) / columns)
    height = 1.4 * np.clip(pictures.shape[1] / pictures.shape[2], 0.3, 2) + 0.3
    figure = plt.figure(figsize=(1.5 * columns, height * rows), layout="constrained")
    for place, (title, picture) in enumerate(zip(titles, pictures, strict=True), start=1):
        ax = figure.add_subplot(rows, columns, place)
        ax.imshow(0.5 + picture / (2 * np.abs(picture).max() or 1), "gray", vmin=0, vmax=1)
        ax.set_title(title, fontsize=_FONT + 1)
        ax.set_axis_off()
    return figure


def _shares(model: Any) -> Host:
    check_is_fitted(model)
    if not len(model.components_):
        raise ValueError("The model has 0 components to draw. Fit it with n_components=1 or more.")
    return np.asarray(model.explained_variance_ratio_)[: len(model.components_)]


def _titles(model: Any) -> list[str]:
    return [f"PC{number} ({share:.1%})" for number, share in enumerate(_shares(model), start=1)]


def _plane(model: Any, pcs: Any) -> list[int]:
    """Return the rows of `components_` that `pcs` names."""
    count = len(_shares(model))
    if count < 2:
        raise ValueError("The model has 1 component, and a plane needs 2. Fit n_components=2.")
    if np.shape(pcs) != (2,) or not all(
        isinstance(i, Integral) and 1 <= int(i) <= count for i in pcs
    ):
        raise ValueError(
            f"pcs={pcs!r} does not name two of the model's {count} components. "
            f"Pass two integers from 1 to {count}, such as (1, 2)."
        )
    return [number - 1 for number in pcs]


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name}={value!r} is not a count. Pass an integer of 1 or more.")
    return int(value)


def _strongest(strengths: Host, max_features: int) -> Host:
    return np.sort(np.argsort(-strengths, kind="stable")[: _count("max_features", max_features)])


def _names(model: Any, columns: Host) -> list[str]:
    names = getattr(model, "feature_names_in_", None)
    return [f"x{i}" if names is None else _shorten(names[i]) for i in columns]


def _shorten(name: str) -> str:
    """Cut out the middle, since either end may be what tells two names apart."""
    name, half = " ".join(name.splitlines()), _MAX_NAME // 2
    return name if len(name) <= _MAX_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _host(array: Any) -> Host:
    return np.asarray(to_host(array))


def _panel(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def _size(ax: Axes) -> Host:
    """Return the panel's width and height in points, once the figure is laid out."""
    figure = ax.figure.figure  # The first may be a subfigure.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    return np.array([ax.bbox.width * 72 / figure.dpi, ax.bbox.height * 72 / figure.dpi])


def _paint(color: Any, rows: int) -> _Paint:
    if color is None:
        return to_rgba_array("C0").repeat(rows, axis=0), np.zeros(rows, int), [], None
    values = _host(color)
    if values.shape not in ((rows,), (rows, 1)) or values.dtype.kind in "cmM":
        raise ValueError(
            f"color has shape {values.shape} and dtype {values.dtype}, and X has {rows} rows. "
            "Pass one label or real number for each row."
        )
    values = (color if np.ma.isMaskedArray(color) else values).ravel()
    categorical = "categor" in str(getattr(color, "dtype", "")).lower()
    if values.dtype.kind == "f" and not categorical and len(np.unique(values[:999])) > 99:
        return _paint_values(np.ma.filled(values, np.nan))  # Spares the loops over rows below.
    labels = values.tolist()
    present = [label for label in set(labels) if not _is_missing(label)]
    numeric = all(issubclass(kind, Real) for kind in set(map(type, present)))
    whole = numeric and all(label % 1 == 0 for label in present)
    if numeric and not categorical and not (whole and len(present) <= len(_PALETTE)):
        return _paint_values(np.array([np.nan if _is_missing(x) else x for x in labels], float))
    present.sort(key=None if numeric else str)
    index = {label: code for code, label in enumerate(present)}
    codes = np.array([index.get(label, len(present)) for label in labels])
    sizes = np.bincount(codes, minlength=len(present) + 1)
    named = _strongest(sizes[:-1], len(_PALETTE))
    shades = np.vstack([np.tile(_OTHER, (len(present), 1)), _MISSING])
    shades[named] = _PALETTE[: len(named)]
    # Integers beside a missing entry arrive as floats.
    names = [int(label) if whole and type(label) is float else label for label in present]
    legend = [(str(names[code]), shades[code]) for code in named]
    legend += [(f"{len(present) - len(named):,} more", _OTHER)] * (len(present) > len(named))
    legend += [("missing", _MISSING)] * bool(sizes[-1])
    groups = np.where(np.isin(codes, named), codes, len(present))
    return shades[codes], groups, legend, None


def _paint_values(values: Host) -> _Paint:
    known = np.isfinite(values)
    scale = ScalarMappable(Normalize(values[known].min(), values[known].max()))
    colors = np.where(known[:, None], scale.to_rgba(values), _MISSING)
    return colors, np.zeros(len(values), int), [] if known.all() else [("missing", _MISSING)], scale


def _is_missing(label: Any) -> bool:
    if isinstance(label, float | np.floating):
        return not math.isfinite(label)
    return label is None or type(label).__name__ in ("NAType", "NaTType")


def _draw_binned(ax: Axes, points: Host, colors: Host) -> None:
    """Give each cell of a grid the colour of its last point, and an opacity from its count."""
    low, span = points.min(axis=0), np.ptp(points, axis=0)
    span[span == 0] = 1
    x, y = np.minimum((points - low) / span * _CELLS, _CELLS - 1).astype(int).T
    cells, grid = y * _CELLS + x, np.zeros((_CELLS**2, 4))
    grid[cells] = colors
    density = np.log1p(np.bincount(cells, minlength=len(grid)))
    grid[:, 3] *= 0.4 + 0.6 * density / density.max()
    extent = (low[0], low[0] + span[0], low[1], low[1] + span[1])
    ax.use_sticky_edges = False  # The farthest points would otherwise lie under the frame.
    ax.imshow(grid.reshape(_CELLS, _CELLS, 4), origin="lower", extent=extent, aspect="auto")
    ax.autoscale()


def _label_tips(ax: Axes, tips: Host, names: list[str]) -> None:
    """Stack the names in a margin on either side, each tied to its arrow by a thin line.

    Correlated features have nearly the same arrow, so names at the tips would overlap.
    """
    (left, right), (bottom, top), height = ax.get_xlim(), ax.get_ylim(), _size(ax)[1]
    margins = [0.0, 0.0]
    for side in (0, 1):
        members = [i for i in np.argsort(tips[:, 1]) if (tips[i, 0] >= 0) == side]
        gap = min(1.6 * _FONT / height, 0.92 / max(len(members), 1))
        steps = gap * np.arange(len(members))
        wanted = (tips[members, 1] - bottom) / (top - bottom)
        # The nearest heights that are in order and `gap` apart.
        levels = isotonic_regression(wanted - steps).x.clip(0.04, 0.96 - steps.max(initial=0))
        for i, level in zip(members, levels + steps, strict=True):
            text = ax.annotate(
                names[i],
                tuple(tips[i]),
                (0.015 + 0.97 * side, level),
                textcoords="axes fraction",
                ha="right" if side else "left",
                va="center",
                bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1},
                arrowprops={
                    "arrowstyle": "-",
                    "color": "0.5",
                    "lw": 0.5,
                    "relpos": (1 - side, 0.5),
                },
                **_PLAIN,
            )
            text.set_in_layout(False)
            share = Text.get_window_extent(text).width / ax.bbox.width
            shrink = min(1, gap * height / (1.4 * _FONT), _MAX_MARGIN / max(share, _MAX_MARGIN))
            text.set_fontsize(shrink * _FONT)
            margins[side] = max(margins[side], shrink * share + 0.02)
    span = (right - left) / (1 - sum(margins))
    ax.set_xlim(left - margins[0] * span, right + margins[1] * span)
