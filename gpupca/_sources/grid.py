"""What the features of a shaped input look like: their shape, and any names and coordinates."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._arrays.layout import Layout
from .._arrays.types import Host
from . import containers
from .labels import as_labels, first_conflict


class Grid(NamedTuple):
    """Only an xarray object gives more than the shape."""

    shape: tuple[int, ...]
    #: The names of the feature axes, and those of all the input's axes.
    names: tuple[str, ...] = ()
    all_names: tuple[str, ...] = ()
    #: The name, axes and values of each coordinate that lies along feature axes alone.
    coordinates: tuple[tuple[str, tuple[str, ...], Host], ...] = ()
    #: The name of each axis that has a MultiIndex, with the names of its levels.
    stacked: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @classmethod
    def of(cls, data: Any, layout: Layout) -> Self:
        shape = tuple(map(int, layout.feature_shape))
        if not containers.is_xarray(data):
            return cls(shape)
        all_names = tuple(map(str, data.dims))
        names = tuple(all_names[axis] for axis in layout.feature_axes)
        coordinates = tuple(
            (str(name), tuple(map(str, axis.dims)), _plain_values(axis))
            for name, axis in getattr(data, "coords", {}).items()
            if axis.dims and set(map(str, axis.dims)) <= set(names)
        )
        stacked = tuple(
            (str(name), tuple(map(str, index.names)))
            for name, index in getattr(data, "indexes", {}).items()
            if str(name) in names and index.nlevels > 1
        )
        return cls(shape, names, all_names, coordinates, stacked)

    def labels(self, position: int) -> Host | None:
        """Return the labels along one of the feature axes, if it has any."""
        name = self.names[position] if self.names else None
        found = (values for key, axes, values in self.coordinates if (key,) == axes == (name,))
        return next(found, None)


def check_grid(expected: Grid | None, found: Grid | None, what: str = "X") -> None:
    """Refuse features of another shape, or whose labels show that they are in another order."""
    if expected is None or found is None:
        return
    if found.shape != expected.shape:
        raise ValueError(
            f"{what} has features of shape {found.shape}, where earlier data had {expected.shape}. "
            "Check that feature_axes names the same axes of both."
        )
    if found.names != expected.names and sorted(found.names) == sorted(expected.names):
        raise ValueError(
            f"{what} has the feature axes {found.names}, where earlier data had {expected.names}. "
            "Pass their names as feature_axes, or transpose it."
        )
    for position in range(len(found.shape)):
        earlier, labels = expected.labels(position), found.labels(position)
        if earlier is not None and labels is not None:
            check_axis_labels(earlier, labels, what, found.names[position])


def check_axis_labels(expected: Host, found: Host, what: str, name: str) -> None:
    """Refuse labels along a named axis that show another order."""
    if (index := first_conflict(expected, found)) is not None:
        raise ValueError(
            f"{what} has the label {found[index]} at index {index} of {name!r}, in place of "
            f"{expected[index]}. Put the labels in order, as by .sel({{{name!r}: labels}})."
        )


def _plain_values(coordinate: Any) -> Host:
    return as_labels(np.ravel(coordinate.to_numpy())).reshape(coordinate.shape)
