"""`feature_axes`: from one call's X to a matrix, and from its results back to X's axes."""

from itertools import chain, repeat
from numbers import Integral
from typing import Any, Literal

import numpy as np

from .._arrays.layout import Layout
from .._arrays.types import Array, Host, broadcasts_to, is_instance
from .._sources import containers, open_source
from .._sources.dask import with_chunk_sizes
from .._sources.dense import dense_array
from .._sources.grid import Grid, check_grid
from .._sources.reshaped import open_reshaped
from .._sources.source import Source
from .._sources.streams import Opener
from .placement import COMPONENT, Placement, check_component_order

#: What an array holds for each sample: its features, its scores, or one value.
type Form = Literal["features", "scores", "value"]


def parse_feature_axes(feature_axes: Any) -> tuple[int, ...] | tuple[str, ...]:
    """Return the parameter as distinct positions, or as distinct names."""
    axes = tuple(feature_axes) if isinstance(feature_axes, list | tuple) else (feature_axes,)
    if axes and len(set(map(str, axes))) == len(axes):
        if all(isinstance(axis, str) for axis in axes):
            return axes
        if all(isinstance(axis, Integral) and not isinstance(axis, bool) for axis in axes):
            return tuple(map(int, axes))
    raise ValueError(
        f"feature_axes={feature_axes!r} does not name distinct axes. Pass None, a position such as "
        "-1, a tuple of positions, or one or more of a DataArray's dimension names."
    )


class Shaping:
    """Without `feature_axes`, X and its results are matrices as they are."""

    def open(self, X: Any) -> Source:
        return open_source(X)

    def flat_weights(self, sample_weight: Any) -> Any:
        """Return one weight for each row of the matrix. X must be open."""
        return sample_weight

    def layout_of(self, form: Form, source: Source, width: int) -> Layout:
        """Return the layout of a result whose rows have this width, as far as X has been read."""
        return Layout((source.n_rows or 0, width), (1,))

    def check_gives_a_matrix(self, form: Form) -> None:
        """Refuse a result that a frame cannot hold."""

    def restore(self, result: Array, form: Form) -> Any:
        """Give a result the axes of X."""
        return result


class Reshaping(Shaping):
    """X, or each of its blocks, has samples along all but its feature axes.

    `fitted` describes the model's features. `given` is what X holds.
    """

    def __init__(self, feature_axes: Any, fitted: Grid | None, given: Form = "features") -> None:
        self._parameter, self._axes = feature_axes, parse_feature_axes(feature_axes)
        self._is_named, self._fitted, self._given = isinstance(self._axes[0], str), fitted, given
        self._in_blocks = self._must_join = False
        #: One for each block that has been opened.
        self._placements: list[Placement] = []
        #: The shapes of the blocks' weights, which came as a list or as one array.
        self._weight_shapes: list[tuple[int, ...]] = []
        self._joined_weight_shape: tuple[int, ...] | None = None

    def open(self, X: Any) -> Source:
        source = open_source(X, self._open_block)
        self._in_blocks = source.in_blocks
        return source

    def _open_block(self, open_matrix: Opener, data: Any) -> Source:
        values = _with_shape(containers.unwrap(data))
        shape = tuple(values.shape)
        if self._given == "scores":
            layout, placement = self._place_scores(data, shape)
        else:
            layout = Layout(shape, self._positions(_names(data), len(shape)))
            placement = Placement.of(data, layout, Grid.of(data, layout), labelled=self._is_named)
        if self._placements:
            check_grid(self._placements[0].grid, placement.grid, "It")
        if self._must_join and Placement.joined([self._placements[0], placement]) is None:
            raise _uneven_blocks()
        self._placements.append(placement)
        self._check_block_weights(len(self._placements) - 1)
        source = open_reshaped(values, layout, open_matrix)
        return source.on_grid(placement.grid) if self._given == "features" else source

    def _positions(self, names: tuple[str, ...], n_axes: int) -> tuple[int, ...]:
        """Find the feature axes in an array of features. One without names has the fitted ones."""
        if not self._is_named:
            positions = tuple(int(axis) + n_axes * (int(axis) < 0) for axis in self._axes)
            if len(set(positions) & set(range(n_axes))) < len(positions):
                raise ValueError(
                    f"feature_axes={self._parameter!r} does not name distinct axes of an array of "
                    f"{n_axes} dimension(s). A list of arrays holds blocks: if each is one sample, "
                    "stack them, or count the axes from the end."
                )
            return positions
        if not names and self._fitted is not None and len(self._fitted.all_names) == n_axes:
            names = self._fitted.all_names
        if not set(self._axes) <= set(names):
            raise ValueError(
                f"feature_axes={self._parameter!r} names dimensions, and X has "
                f"{names or 'no names for its own'}. Pass a DataArray with those dimensions, or "
                "give feature_axes as positions."
            )
        return tuple(names.index(str(name)) for name in self._axes)

    def _place_scores(self, data: Any, shape: tuple[int, ...]) -> tuple[Layout, Placement]:
        """Find the components' axis, and where the feature axes go in its place."""
        grid, names = self._fitted, _names(data)
        assert grid is not None
        if self._is_named and names:
            if COMPONENT not in names:
                raise ValueError(f"X has the dimensions {names}, and scores need {COMPONENT!r}.")
            position = names.index(COMPONENT)
            check_component_order(data)
            samples = (*names[:position], *names[position + 1 :])
            full = (*samples[:position], *map(str, self._axes), *samples[position:])
            as_fitted = tuple(name for name in grid.all_names if name not in self._axes) == samples
            if as_fitted and min(self._positions((), len(full))) == position:
                full = grid.all_names
            axes = self._positions(full, len(full))
        else:
            axes = self._positions((), len(shape) + len(self._axes) - 1)
        layout = Layout(shape, (min(axes),))
        placement = Placement.of(data, layout, grid, labelled=self._is_named)
        return layout, placement._replace(feature_axes=axes)

    # Weights

    def flat_weights(self, sample_weight: Any) -> Any:
        if sample_weight is None:
            return None
        first = self._placements[0]
        listed = self._in_blocks and isinstance(sample_weight, list | tuple) and sample_weight
        if listed and first.sample_shape and np.ndim(sample_weight[0]) == len(first.sample_shape):
            # Only the blocks that are open can be compared by their labels.
            known = chain(self._placements, repeat(first._replace(coordinates={})))
            parts = list(map(Placement.aligned_weights, known, sample_weight))
            self._weight_shapes = [part.shape for part in parts]
            weights = np.concatenate([part.ravel() for part in parts])
        else:
            whole = first._replace(coordinates={}) if self._in_blocks else first
            weights = self._flattened(whole.aligned_weights(sample_weight))
        for index in range(len(self._placements)):
            self._check_block_weights(index)
        return weights

    def _flattened(self, weights: Host) -> Host:
        """Flatten one array of weights for all of X."""
        shape = self._placements[0].sample_shape
        if weights.ndim == 0:
            return weights
        if self._in_blocks:  # The first axis is checked once all the blocks have been read.
            self._joined_weight_shape = weights.shape
            return weights.ravel()
        if not broadcasts_to(weights.shape, shape):
            raise _wrong_weights("sample_weight", weights.shape, "X", shape)
        return np.broadcast_to(weights, shape).ravel()

    def _check_block_weights(self, index: int) -> None:
        shape, joined = self._placements[index].sample_shape, self._joined_weight_shape
        if joined is not None and joined[1:] != shape[1:]:
            raise _wrong_weights("sample_weight", joined, f"block {index}", shape)
        if index < len(self._weight_shapes) and self._weight_shapes[index] != shape:
            name, block = f"sample_weight[{index}]", f"block {index}"
            raise _wrong_weights(name, self._weight_shapes[index], block, shape)

    # Results

    def layout_of(self, form: Form, source: Source, width: int) -> Layout:
        self._must_join = True
        return self._whole().layout(form, width)

    def check_gives_a_matrix(self, form: Form) -> None:
        if not self._whole().layout(form, 1).is_matrix:
            raise ValueError(
                f"With feature_axes={self._parameter!r}, the result is not a matrix of one sample "
                "a row, so no frame can hold it. Call set_output(transform='default') first."
            )

    def _whole(self) -> Placement:
        placement = Placement.joined(self._placements) if self._in_blocks else self._placements[0]
        if placement is None:
            raise _uneven_blocks()
        return placement

    def restore(self, result: Array, form: Form) -> Any:
        if not self._in_blocks:
            return self._placements[0].restore(result, form)
        joined = Placement.joined(self._placements)
        if joined is not None and not joined.is_labelled:
            return joined.restore(result, form)
        parts, start = [], 0
        for placement in self._placements:
            stop = start + int(np.prod(placement.sample_shape))
            parts.append(placement.restore(result[start:stop, ...], form))
            start = stop
        return parts if joined is None else joined.concatenate(parts)


def _names(data: Any) -> tuple[str, ...]:
    return tuple(map(str, data.dims)) if containers.is_xarray(data) else ()


def _with_shape(data: Any) -> Any:
    """Return the data in a form whose shape is known."""
    if is_instance(data, "dask.array", "Array") and np.isnan(data.shape).any():
        return with_chunk_sizes(data)
    if (matrix := containers.sparse_matrix(data)) is not None:
        return matrix
    return data if hasattr(data, "shape") else dense_array(data)


def _uneven_blocks() -> ValueError:
    return ValueError(
        "The blocks of X differ in more than their first sample axis, so their results make no one "
        "array. Call transform without out= or set_output, to get a list."
    )


def _wrong_weights(name: str, found: Any, owner: str, wanted: Any) -> ValueError:
    return ValueError(
        f"{name} has shape {found}, and the samples of {owner} have {tuple(wanted)}. Pass one "
        "weight for each sample, in that shape; for blocks, a list with an array for each."
    )
