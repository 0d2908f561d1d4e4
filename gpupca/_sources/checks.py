"""Errors for bad shapes, weights and values, each naming the cause and the remedy."""

from typing import Any

import numpy as np

from .._arrays.dtypes import precision_of
from .._arrays.interchange import non_finite_entries, to_host
from .._arrays.types import Array, Host
from .._core.blocks import NonFiniteError
from .labels import as_labels, first_conflict

_TAKE_GAPS = (
    " Or fit with missing='mean', which fills gaps with their columns' means, or with PCA's "
    "missing='iterative', which estimates them from the components."
)


def check_matrix_shape(shape: tuple[Any, ...]) -> None:
    """Refuse anything but two dimensions."""
    if len(shape) > 2:
        raise ValueError(
            f"X has shape {shape}, and PCA takes (n_samples, n_features). Say which axes hold the "
            "features: feature_axes=-1 for the last, as in (batch, tokens, width); feature_axes=1 "
            f"for the channels of (N, C, H, W); feature_axes={tuple(range(1, len(shape)))} if each "
            "X[i] is one sample, such as an image; feature_axes=0 for a cube with its bands first; "
            "or a DataArray's dimension names. If each X[i] is a data set of its own, use "
            "gpupca.batched_pca."
        )
    if len(shape) < 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape your "
            "data with X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if one sample."
        )


def check_not_empty(rows: int | None, columns: int) -> None:
    """Refuse a matrix with no rows or no columns."""
    if rows == 0 or columns == 0:
        lacking = "sample" if rows == 0 else "feature"
        raise ValueError(
            f"Found array with 0 {lacking}(s) (shape=({rows}, {columns})) while a minimum of 1 "
            "is required."
        )


def check_labels(expected: Host | None, found: Host | None, what: str = "X") -> None:
    """Refuse column labels that are the expected ones in another order, or are other strings.

    Labels of another kind or number tell nothing of the order, and pass.
    """
    if expected is None or found is None:
        return
    expected, found = as_labels(expected), as_labels(found)
    column = first_conflict(expected, found)
    if column is not None:
        given, wanted = (
            repr(str(x[column])) if x.dtype.kind == "U" else str(x[column])
            for x in (found, expected)
        )
        raise ValueError(
            f"{what} has the label {given} at column {column}, where earlier data had {wanted}. "
            "Select the earlier labels in their order, as by X[labels] for a table or "
            "X.sel({X.dims[1]: labels}) for a DataArray. To match columns by position instead, "
            "pass X.to_numpy()."
        )


def not_numbers(what: str) -> ValueError:
    """Return the error for text, dates and the like."""
    return ValueError(f"{what}, and PCA needs real numbers. Encode or drop such values first.")


def lazy(name: str) -> TypeError:
    """Return the error for a Dask array where only one in memory will do."""
    return TypeError(
        f"{name} is a Dask array, which is read lazily only as the whole of a 2-D X. Pass "
        f"{name}.compute(), or join blocks with dask.array.concatenate."
    )


def no_values() -> ValueError:
    """Return the error for data that is all gaps."""
    return ValueError("X has no value in any row and column of non-zero weight: it is all gaps.")


def refuse_masked(array: Array, first_row: int, name: str = "X", remedy: str = "") -> None:
    """Raise for the first masked value of a vector, a matrix or a stack, if there is one."""
    if not (isinstance(array, np.ndarray) and np.ma.is_masked(array)):
        return
    mask = np.atleast_1d(np.ma.getmask(array))
    index = list(map(int, np.unravel_index(mask.argmax(), mask.shape)))
    leading, (row, *column) = index[:-2], index[-2:]
    if leading:
        name = f"{name}[{', '.join(map(str, leading))}]"
    place = f"row {first_row + row}" + (f", column {column[0]}" if column else "")
    raise ValueError(f"{name} has masked values, first at {place}. Drop or fill them.{remedy}")


def unmasked_block(block: Array, first_row: int, axis: int, gaps: Host | None = None) -> Array:
    """Return rows (axis 0) or columns (axis 1) without a mask.

    Masked values become NaN if the source has `gaps`, and otherwise are refused.
    """
    if not isinstance(block, np.ma.MaskedArray):
        return block
    if gaps is not None and np.ma.is_masked(block):
        values = block.data.astype(precision_of(block))
        np.copyto(values, np.nan, where=block.mask)
        return values
    if axis and np.ma.is_masked(block):
        raise NonFiniteError  # The runner then reads by rows, and so finds the first.
    refuse_masked(block, first_row, remedy=_TAKE_GAPS)
    return np.asarray(block)


def refuse_non_finite(
    block: Array, first_row: int, weights: Host | None, name: str = "X", gaps: Host | None = None
) -> None:
    """Raise for the first NaN or infinity in a row of positive weight, but for NaN in `gaps`."""
    block = to_host(block)
    rows, columns, values = non_finite_entries(block)
    if gaps is not None:
        refused = ~(gaps[columns] & np.isnan(values))
        rows, columns = rows[refused], columns[refused]
    if weights is not None:
        rows, columns = rows[weights[rows] > 0], columns[weights[rows] > 0]
    if not rows.size:
        return
    row = rows.min()
    column = columns[rows == row].min()
    value = "NaN (a missing value)" if np.isnan(block[row, column]) else "infinity"
    remedy = "Drop those rows, or fill them in, for example with sklearn.impute.SimpleImputer."
    # Dropping the rows of an empty column would leave none. Only this block has been seen.
    counted = block.shape[0] if weights is None else np.count_nonzero(weights)
    empty = np.flatnonzero(np.bincount(columns) == counted)
    if counted > 1 and 0 < empty.size < block.shape[1]:
        others = f" (and {empty.size - 1} more)" if empty.size > 1 else ""
        among = "rows" if counted == block.shape[0] else "the weighted rows from"
        remedy = (
            f"Column {empty[0]}{others} has no finite value in {among} {first_row} to "
            f"{first_row + block.shape[0] - 1}. Drop the column if it has none elsewhere, or else "
            "fill it in, for example with sklearn.impute.SimpleImputer."
        )
    if name == "X" and value != "infinity":
        remedy += _TAKE_GAPS
    raise ValueError(
        f"Input {name} contains {value}, first at row {first_row + row}, column {column}. {remedy}"
    ) from None


def refuse_non_finite_stack(
    part: Array, first: int, leading: tuple[int, ...], weights: Host | None = None
) -> None:
    """Do as `refuse_non_finite` for the matrices of a stack, counted flat from `first`."""
    stack = to_host(part).reshape(-1, *part.shape[-2:])
    weights = np.ones(stack.shape[:2]) if weights is None else weights
    bad_rows = ~np.isfinite(stack).all(axis=2) & (weights > 0)
    for index in np.flatnonzero(bad_rows.any(axis=1))[:1].tolist():
        refuse_non_finite(stack[index], 0, weights[index], matrix_name(first + index, leading))


def matrix_name(index: int, leading: tuple[int, ...]) -> str:
    """Return how to pick a matrix of a stack, given its place when they are counted flat."""
    return f"X[{', '.join(map(str, np.unravel_index(index, leading)))}]" if leading else "X"
