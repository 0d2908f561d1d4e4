"""Remembering which columns a model was fitted on, and refusing others."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from .._arrays.types import Host, is_instance
from .._sources import checks
from .._sources.source import Source
from .stateful import DROP


def attributes(names: Host | None, labels: Host | None) -> dict[str, Any]:
    """Return the attributes that record the columns' names and labels, or their absence."""
    return {
        "feature_names_in_": DROP if names is None else names,
        "_gpupca_labels": DROP if labels is None else labels,
    }


def check_source(estimator: Any, state: dict[str, Any], source: Source) -> None:
    """Refuse columns that differ from the fitted ones in number, names or order."""
    names = state.get("feature_names_in_")
    if names is None or source.names is None:
        both_named, same = False, names is source.names
    else:
        both_named, same = True, np.array_equal(names, source.names)
    if not same or source.n_columns != state.get("n_features_in_", source.n_columns):
        X = np.empty((1, source.n_columns)) if source.names is None else source.frame
        conflict = both_named and not same
        # In scikit-learn's words, except that some versions miss the names of other tables.
        if not conflict or is_instance(X, "pandas", "DataFrame"):
            validate_data(estimator, X, reset=False, skip_check_array=True)
        if conflict:
            raise ValueError(f"The feature names of X must be {names}, in the same order.")
    found = source.names if source.labels is None else source.labels
    if found is not None and not (same and both_named):
        checks.check_labels(state.get("_gpupca_labels", names), found)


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
    checks.check_labels(own.get("_gpupca_labels"), theirs.get("_gpupca_labels"), "The other model")
