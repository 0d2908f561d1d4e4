"""Pictures of the components: one heat map of them all, or an image of each."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from ._host import Host
from ._layout import FONT_SIZE, PLAIN_TEXT, given_or_new_axes, size_in_points
from ._model import component_titles, feature_names
from ._selection import check_count, indices_of_largest

HEAT_MAP_INCHES = (8, 5.5)
TICK_SPACING = 1.25  # As a multiple of the font size. Closer labels would touch.
# Labels take room from the panel, whose size limits their number. A second round settles both.
LABELLING_ROUNDS = 2

CHANNEL_COUNTS = (1, 3)  # Grey and RGB.
MIN_GRID_COLUMNS = 5  # A few pictures read better in a row than in a square.
COLUMN_INCHES = 1.5
PICTURE_INCHES = 1.4
TITLE_INCHES = 0.3
# Height over width. A picture beyond these limits shrinks, and the figure keeps a usable shape.
MIN_ASPECT = 0.3
MAX_ASPECT = 2


def components(
    model: Any, *, max_components: int = 15, max_features: int = 40, ax: Axes | None = None
) -> Axes:
    """Draw `components_` as a heat map, on a diverging scale centred on 0.

    Parameters
    ----------
    model : PCA or IncrementalPCA
        A fitted model, whose `components_` has shape (n_components, n_features).
    max_components : int, default=15
        The most rows to draw. The leading components are kept.
    max_features : int, default=40
        The most columns to draw. Those that hold the largest weights are kept, in their order.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default, that of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The panel, with a colour bar and an image of shape
        (min(max_components, n_components), min(max_features, n_features)).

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
    largest_weights = np.abs(weights).max(axis=0)
    features = indices_of_largest(largest_weights, max_features)

    ax = given_or_new_axes(ax, HEAT_MAP_INCHES)
    limit = largest_weights.max()
    image = ax.imshow(weights[:, features], cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Weight")
    ax.grid(False)
    n_features = weights.shape[1]
    if len(features) < n_features:
        ax.set_xlabel(f"The {len(features):,} of {n_features:,} features with most weight")

    names = feature_names(model, features)
    for _ in range(LABELLING_ROUNDS):
        width, height = size_in_points(ax)
        set_ticks_that_fit(ax.xaxis, names, length=width, rotation=90)
        set_ticks_that_fit(ax.yaxis, titles, length=height, rotation=0)
    return ax


def images(model: Any, shape: Sequence[int] | None = None, *, max_components: int = 15) -> Figure:
    """Draw components as pictures, each on its own scale, with mid-grey for 0.

    Parameters
    ----------
    model : PCA or IncrementalPCA
        A model fitted on flattened pictures, one a row.
    shape : tuple of int, optional
        A row's shape before it was flattened: (height, width), (height, width, channels) or
        (channels, height, width), with 1 or 3 channels. Its product is n_features. If both ends
        could be the channels, the last is. By default, the `feature_shape_` of a model that was
        fitted with `feature_axes`.
    max_components : int, default=15
        The most pictures to draw. The leading components are kept.

    Returns
    -------
    figure : matplotlib.figure.Figure
        A new figure with min(max_components, n_components) panels. Each has an image of shape
        (height, width) or (height, width, 3).

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from gpupca import PCA, plot
    >>> figure = plot.images(PCA(4).fit(np.tri(6)), shape=(2, 3))
    >>> len(figure.axes)
    4
    >>> figure.axes[0].images[0].get_array().shape
    (2, 3)
    >>> plt.close(figure)
    """
    titles, weights = leading_components(model, max_components)
    pictures = unflatten(
        weights, getattr(model, "feature_shape_", None) if shape is None else shape
    )
    n_pictures, height, width, _ = pictures.shape

    n_columns = min(n_pictures, max(MIN_GRID_COLUMNS, math.isqrt(n_pictures)))
    n_rows = math.ceil(n_pictures / n_columns)
    aspect = np.clip(height / width, MIN_ASPECT, MAX_ASPECT)
    row_inches = PICTURE_INCHES * aspect + TITLE_INCHES
    figure_inches = (COLUMN_INCHES * n_columns, row_inches * n_rows)
    figure = plt.figure(figsize=figure_inches, layout="constrained")
    for number, (title, picture) in enumerate(zip(titles, pictures, strict=True), start=1):
        ax = figure.add_subplot(n_rows, n_columns, number)
        ax.imshow(center_on_mid_grey(picture), cmap="gray", vmin=0, vmax=1)
        ax.set_title(title, fontsize=FONT_SIZE + 1)
        ax.set_axis_off()
    return figure


def leading_components(model: Any, max_components: int) -> tuple[list[str], Host]:
    """Return their titles, and their rows of `components_`."""
    titles = component_titles(model)
    count = min(len(titles), check_count("max_components", max_components))
    return titles[:count], model.components_[:count]


def set_ticks_that_fit(axis: Axis, labels: list[str], *, length: float, rotation: int) -> None:
    length_needed = len(labels) * TICK_SPACING * FONT_SIZE
    step = math.ceil(length_needed / length)
    positions = range(0, len(labels), step)
    axis.set_ticks(positions, labels[::step], rotation=rotation, **PLAIN_TEXT)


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


def center_on_mid_grey(picture: Host) -> Host:
    largest_weight = np.abs(picture).max()
    span = 2 * largest_weight if largest_weight > 0 else 1
    brightness: Host = 0.5 + picture / span
    return brightness
