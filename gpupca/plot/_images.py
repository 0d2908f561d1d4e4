"""Each component as a picture, or as a map."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._arrays.types import Host
from ._layout import FONT_SIZE, PLAIN_TEXT
from ._model import leading_components

CHANNEL_COUNTS = (1, 3)  # Grey and RGB.
MASK_COLOR = 0.6  # A grey that no weight has.
COLORMAP = colormaps["RdBu_r"].with_extremes(bad=str(MASK_COLOR))
# The panels in a row, unless there are many, and the width of each in inches.
PICTURE_COLUMNS, PICTURE_INCHES = 5, 1.45
MAP_COLUMNS, MAP_INCHES = 2, 3.9
TITLE_INCHES, AXIS_INCHES, COLOR_BAR_INCHES = 0.3, 0.45, 0.9
# Height over width. A picture beyond these limits shrinks, and the figure keeps a usable shape.
MIN_ASPECT, MAX_ASPECT = 0.3, 2
LONGITUDES = ("lon", "longitude")
EASTINGS = (*LONGITUDES, "x", "easting")


class MapAxis(NamedTuple):
    name: str
    positions: Host


def images(
    model: Any,
    shape: Sequence[int] | None = None,
    *,
    max_components: int = 15,
    origin: str | None = None,
) -> Figure:
    """Draw components as pictures, on one diverging scale. Features that took no part are grey.

    A DataArray with two numeric coordinates is drawn as a map, on those axes. RGB pictures have no
    colour bar: each has its own scale, with mid-grey for 0.

    Parameters
    ----------
    model : PCA or IncrementalPCA
        A model fitted on pictures or fields.
    shape : tuple of int, optional
        A row's shape before it was flattened: (height, width), (height, width, channels) or
        (channels, height, width), with 1 or 3 channels. If both ends could be the channels, the
        last is. By default, the `feature_shape_` of a model that was fitted with `feature_axes`.
    max_components : int, default=15
        The most pictures to draw. The leading components are kept.
    origin : {"upper", "lower"}, optional
        Where a picture's first row goes. Pass "lower" for a plain array that starts in the south.

    Returns
    -------
    figure : matplotlib.figure.Figure
        A new figure, whose axes are min(max_components, n_components) panels and any colour bar.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from gpupca import PCA, plot
    >>> figure = plot.images(PCA(4).fit(np.tri(6)), shape=(2, 3))
    >>> figure.axes[0].images[0].get_array().shape
    (2, 3)
    >>> plt.close(figure)
    """
    titles, weights = leading_components(model, max_components)
    if origin not in (None, "upper", "lower"):
        raise ValueError(f"origin={origin!r} is not known. Pass 'upper' or 'lower'.")
    weights = np.where(getattr(model, "feature_weight_", 1) == 0, np.nan, weights)
    pictures = unflatten(
        weights, getattr(model, "feature_shape_", None) if shape is None else shape
    )
    pictures, grid = as_map(model, pictures) if shape is None else (pictures, None)
    limit, is_rgb = float(np.nanmax(np.abs(pictures))) or 1, pictures.shape[3] == 3
    scale: dict[str, Any] = {"cmap": COLORMAP, "vmin": -limit, "vmax": limit}

    figure, panels = panel_grid(len(pictures), aspect_of(pictures, grid), is_map=grid is not None)
    for ax, title, picture in zip(panels, titles, pictures, strict=True):
        ax.set_title(title, fontsize=FONT_SIZE + 1)
        if grid is not None:
            drawn: Any = ax.pcolormesh(
                grid[1].positions, grid[0].positions, picture[..., 0], rasterized=True, **scale
            )
            label_map(ax, grid, aspect_of(pictures, grid))
            continue
        values = about_mid_grey(picture) if is_rgb else picture[..., 0]
        drawn = ax.imshow(values, origin=origin, **{} if is_rgb else scale)  # type: ignore[arg-type]
        ax.set_axis_off()
    if not is_rgb:
        color_bar = figure.colorbar(
            drawn, ax=panels, shrink=0.85, aspect=8 * figure.get_figheight() ** 0.8
        )
        color_bar.set_label("Weight", fontsize=FONT_SIZE + 1)
        color_bar.ax.tick_params(labelsize=FONT_SIZE)
    return figure


def as_map(model: Any, pictures: Host) -> tuple[Host, tuple[MapAxis, MapAxis] | None]:
    """Put a field in order on its two coordinates, if they are positions and do not just count."""
    maps = model.component_maps_
    names = [str(name) for name in getattr(maps, "dims", ())[1:]]
    values = [maps[name].to_numpy() for name in names]
    are_positions = [x.dtype.kind in "fiu" and len(np.unique(x)) == len(x) > 1 for x in values]
    if are_positions != [True, True] or all(np.array_equal(x, np.arange(len(x))) for x in values):
        return pictures, None
    axes = []
    for axis, (name, given) in enumerate(zip(names, values, strict=True), start=1):
        positions = unbroken(given) if name.lower() in LONGITUDES else given
        pictures = pictures.take(np.argsort(positions), axis=axis)
        axes.append(MapAxis(name, np.sort(positions)))
    if names[0].lower() in EASTINGS:
        return pictures.swapaxes(1, 2), (axes[1], axes[0])
    return pictures, (axes[0], axes[1])


def unbroken(longitudes: Host) -> Host:
    """Count on past 180° or 360°, if a region lies across that line."""
    ordered = np.sort(longitudes)
    steps = np.diff(ordered)
    if steps.max() <= 1.5 * max(360 - np.ptp(ordered), np.median(steps)):
        return longitudes
    return np.where(longitudes <= ordered[steps.argmax()], longitudes + 360.0, longitudes)


def aspect_of(pictures: Host, grid: tuple[MapAxis, MapAxis] | None) -> float:
    height, width = pictures.shape[1:3] if grid is None else (np.ptp(x.positions) for x in grid)
    return float(np.clip(height / width, MIN_ASPECT, MAX_ASPECT))


def panel_grid(count: int, aspect: float, *, is_map: bool) -> tuple[Figure, list[Axes]]:
    is_wide = is_map or aspect < 0.6
    fewest, inches = (MAP_COLUMNS, MAP_INCHES) if is_wide else (PICTURE_COLUMNS, PICTURE_INCHES)
    n_columns = min(count, max(fewest, math.isqrt(count)))
    n_rows = math.ceil(count / n_columns)
    row_inches = (inches - AXIS_INCHES * is_map) * aspect + TITLE_INCHES + AXIS_INCHES * is_map
    size = inches * n_columns + COLOR_BAR_INCHES, row_inches * n_rows
    figure = plt.figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]


def label_map(ax: Axes, grid: tuple[MapAxis, MapAxis], aspect: float) -> None:
    ax.set_box_aspect(aspect)
    ax.set_xlabel(grid[1].name, **PLAIN_TEXT)
    ax.set_ylabel(grid[0].name, **PLAIN_TEXT)
    ax.tick_params(labelsize=FONT_SIZE)


def unflatten(weights: Host, shape: Any) -> Host:
    """Return pictures of shape (n_pictures, height, width, channels)."""
    n_features = weights.shape[1]
    sides = np.atleast_1d(shape).tolist()
    if len(sides) == 2:
        sides.append(1)  # A grey picture has one channel.
    if len(sides) == 3 and min(sides) >= 1 and math.prod(sides) == n_features:
        if sides[-1] in CHANNEL_COUNTS:
            return weights.reshape(-1, *sides)
        if sides[0] in CHANNEL_COUNTS:
            return np.moveaxis(weights.reshape(-1, *sides), 1, -1)
    raise ValueError(
        f"shape={shape} is not that of a picture of the model's {n_features} features. "
        "Pass (height, width), (height, width, 3) or (3, height, width), "
        f"with a product of {n_features}, or fit pictures with feature_axes."
    )


def about_mid_grey(picture: Host) -> Host:
    largest_weight = np.nanmax(np.abs(picture))
    brightness: Host = 0.5 + picture / (2 * largest_weight or 1)
    return np.nan_to_num(brightness, nan=MASK_COLOR)
