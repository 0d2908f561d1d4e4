"""Where the samples of a shaped input lie, by which its results get their axes and labels."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._arrays import interchange
from .._arrays.layout import Layout, interleave
from .._arrays.types import Array, Host, is_instance
from .._sources.arrays import host_array
from .._sources.grid import Grid, check_axis_labels
from .._sources.labels import as_labels

#: The name of the components' dimension in a DataArray.
COMPONENT = "component"


class Placement(NamedTuple):
    """It holds none of the input's values."""

    sample_shape: tuple[int, ...]
    #: Where the feature axes lie in an array of features.
    feature_axes: tuple[int, ...]
    grid: Grid
    #: A DataArray's coordinates along its sample axes, and those axes' names.
    coordinates: Any = None
    sample_names: tuple[Any, ...] = ()
    #: Whether results are to be DataArrays.
    is_labelled: bool = False

    @classmethod
    def of(cls, data: Any, layout: Layout, grid: Grid, *, labelled: bool) -> Self:
        if not is_instance(data, "xarray", "DataArray"):
            return cls(layout.sample_shape, layout.feature_axes, grid)
        names = tuple(data.dims[axis] for axis in layout.sample_axes)
        if labelled and COMPONENT in names:
            raise ValueError(
                f"X has a sample dimension called {COMPONENT!r}, which scores need for their own. "
                f"Rename it, as by X.rename({COMPONENT}='part')."
            )
        others = [name for name, axis in data.coords.items() if not set(axis.dims) <= set(names)]
        coordinates = data.coords.to_dataset().drop_vars(others).coords
        return cls(layout.sample_shape, layout.feature_axes, grid, coordinates, names, labelled)

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self | None:
        """Lay blocks end to end along their first sample axis, or else return None."""
        first = blocks[0]
        if len({(b.sample_shape[1:], b.feature_axes, b.sample_names) for b in blocks}) > 1:
            return None
        if not any(block.sample_shape for block in blocks):  # Each is one sample.
            axes = tuple(axis + 1 for axis in first.feature_axes)
            return cls((len(blocks),), axes, first.grid)
        if not all(block.sample_shape for block in blocks):
            return None
        length = sum(block.sample_shape[0] for block in blocks)
        return first._replace(sample_shape=(length, *first.sample_shape[1:]))

    def layout(self, form: str, width: int) -> Layout:
        """Return the layout of a result whose rows have this width."""
        if form == "features":
            return Layout.of(self.sample_shape, self.grid.shape, self.feature_axes)
        if form == "scores":
            return Layout.of(self.sample_shape, (width,), (min(self.feature_axes),))
        return Layout(self.sample_shape, ())

    def restore(self, result: Array, form: str) -> Any:
        """Give the rows' results their axes, and their labels if the input had them."""
        layout = self.layout(form, result.shape[-1])
        array = result if layout.is_matrix else layout.from_matrix(result)
        if not self.is_labelled:
            return array
        names = {"features": self.grid.names, "scores": (COMPONENT,), "value": ()}[form]
        dimensions = interleave(self.sample_names, names, layout.feature_axes)
        result = labelled(array, dimensions, self.coordinates)
        if form == "value":
            return result
        return on_grid(result, self.grid) if form == "features" else numbered(result)

    def concatenate(self, parts: list[Any]) -> Any:
        """Join the labelled results of blocks, unless their other coordinates differ."""
        try:
            return sys.modules["xarray"].concat(parts, self.sample_names[0], join="exact")
        except ValueError:
            return parts

    def aligned_weights(self, weights: Any) -> Host:
        """Return weights in NumPy. A DataArray's axes are matched with the samples' by name."""
        if self.sample_names and is_instance(weights, "xarray", "DataArray"):
            labels = [
                as_labels(self.coordinates[name]) if name in self.coordinates else None
                for name in self.sample_names
            ]
            weights = aligned(weights, "sample_weight", self.sample_names, labels)
        return host_array(weights, "sample_weight")


def aligned(values: Any, what: str, names: Sequence[Any], labels: Sequence[Host | None]) -> Any:
    """Return a DataArray with these axes in order, and a length of 1 along any that it lacks."""
    if not set(values.dims) <= set(names):
        raise ValueError(f"{what} has the dimensions {values.dims}, and needs some of {names}.")
    for name, expected in zip(names, labels, strict=True):
        if expected is not None and name in values.dims and name in values.coords:
            check_axis_labels(expected, as_labels(values.coords[name]), what, name)
    return values.expand_dims([name for name in names if name not in values.dims]).transpose(*names)


def labelled(array: Array, dimensions: Sequence[Any], coordinates: Any = None) -> Any:
    """Return a DataArray, which cannot hold every library's arrays."""
    import xarray

    held = array if hasattr(array, "__array_function__") else interchange.to_host(array)
    return xarray.DataArray(held, coords=coordinates, dims=dimensions)


def on_grid(data: Any, grid: Grid) -> Any:
    """Give a DataArray the features' coordinates."""
    stacked = {name: list(levels) for name, levels in grid.stacked}
    own = {name: (axes, values) for name, axes, values in grid.coordinates if name not in stacked}
    return data.assign_coords(own).set_index(stacked) if stacked else data.assign_coords(own)


def numbered(data: Any) -> Any:
    """Give a DataArray the components' numbers."""
    return data.assign_coords({COMPONENT: np.arange(1, data.sizes[COMPONENT] + 1)})


def check_component_order(scores: Any) -> None:
    if COMPONENT in getattr(scores, "coords", ()):
        found = as_labels(scores.coords[COMPONENT])
        check_axis_labels(np.arange(1, len(found) + 1), found, "X", COMPONENT)
