"""Remembering which columns a model was fitted on, and refusing others."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from .._arrays.types import is_instance
from .._sources import checks
from .._sources.grid import check_grid
from .._sources.source import Source
from .stateful import DROP

_ATTRIBUTES = ("feature_names_in_", "_gpupca_labels", "_gpupca_grid", "feature_shape_")


def attributes(source: Source) -> dict[str, Any]:
    """Return the attributes that record the columns' names, labels and shape, or their absence."""
    shape = None if source.grid is None else source.grid.shape
    values = (source.names, source.labels, source.grid, shape)
    return attributes_in(dict(zip(_ATTRIBUTES, values, strict=True)))


def described(source: Source) -> dict[str, Any]:
    """Return those attributes as a model of this source would have them, with the width."""
    present = {name: value for name, value in attributes(source).items() if value is not DROP}
    return present | {"n_features_in_": source.n_columns}


def attributes_in(state: dict[str, Any]) -> dict[str, Any]:
    """Return the same attributes as another model has them."""
    return {name: DROP if state.get(name) is None else state[name] for name in _ATTRIBUTES}


def check_source(estimator: Any, state: dict[str, Any], source: Source) -> None:
    """Refuse columns that differ from the fitted ones in number, names or order."""
    if source.grid is not None:
        check_grid(state.get("_gpupca_grid"), source.grid)
    names = state.get("feature_names_in_")
    if names is None or source.names is None:
        both_named, same = False, names is source.names
    else:
        both_named, same = True, np.array_equal(names, source.names)
    if not same or source.n_columns != state.get("n_features_in_", source.n_columns):
        X: Any = np.empty((1, source.n_columns)) if source.names is None else source.frame
        conflict = both_named and not same
        # In scikit-learn's words, except that some versions miss other tables' names, or
        # complain of a repeated name instead.
        if not conflict or (is_instance(X, "pandas", "DataFrame") and X.columns.is_unique):
            validate_data(estimator, X, reset=False, skip_check_array=True)
        if conflict:
            raise ValueError(f"The feature names of X must be {names}, in the same order.")
    found = source.names if source.labels is None else source.labels
    if found is not None and not (same and both_named):
        checks.check_labels(state.get("_gpupca_labels", names), found)


def check_order(state: dict[str, Any], source: Source) -> None:
    """Refuse columns whose names or labels conflict with the fitted ones. They may have none."""
    check_grid(state.get("_gpupca_grid"), source.grid)
    found = source.names if source.labels is None else source.labels
    checks.check_labels(state.get("_gpupca_labels", state.get("feature_names_in_")), found)


def check_other_model(own: dict[str, Any], theirs: dict[str, Any]) -> None:
    """Refuse to merge models whose columns differ."""
    width, their_width = own["n_features_in_"], theirs["n_features_in_"]
    names, their_names = own.get("feature_names_in_"), theirs.get("feature_names_in_")
    renamed = not (names is None or their_names is None or np.array_equal(names, their_names))
    if width != their_width or renamed:
        raise ValueError(
            f"The models have different features ({width} here and {their_width} there). Give "
            "both the same columns, in order."
        )
    check_grid(own.get("_gpupca_grid"), theirs.get("_gpupca_grid"), "The other model")
    checks.check_labels(own.get("_gpupca_labels"), theirs.get("_gpupca_labels"), "The other model")
