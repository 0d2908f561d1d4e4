"""Reading a fitted model, through its public attributes and methods."""

from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._arrays.types import Host
from ..analysis._checks import check_count
from ..analysis._labels import feature_index
from ._layout import shorten


def variance_shares(model: Any) -> Host:
    check_is_fitted(model)
    n_components = len(model.components_)
    if n_components == 0:
        raise ValueError("The model has 0 components to draw. Fit it with n_components=1 or more.")
    # The user may have sliced `components_` and left the other attributes as they were.
    return np.asarray(model.explained_variance_ratio_)[:n_components]


def component_titles(model: Any) -> list[str]:
    shares = variance_shares(model)
    # A small share keeps two digits.
    percents = [f"{100 * x:.2g}%" if 0 < x < 0.001 else f"{x:.1%}" for x in shares]
    return [f"PC{number} ({percent})" for number, percent in enumerate(percents, start=1)]


def leading_components(model: Any, max_components: int) -> tuple[list[str], Host]:
    """Return their titles, and their rows of `components_`."""
    titles = component_titles(model)
    count = min(len(titles), check_count("max_components", max_components))
    return titles[:count], model.components_[:count]


def feature_names(model: Any, features: Host) -> list[str]:
    if len(getattr(model, "feature_shape_", ())) > 1:
        places = feature_index(model)[features]
        return [shorten(f"({', '.join(map(label_text, place))})") for place in places]
    if not hasattr(model, "feature_labels_"):
        return [f"x{feature}" for feature in features]
    labels = model.feature_labels_[features]
    if labels.dtype.kind == "M":
        labels = np.datetime_as_string(labels, "auto")
    return [shorten(label_text(label)) for label in labels]


def label_text(label: Any) -> str:
    return f"{label:g}" if isinstance(label, float | np.floating) else str(label)


def check_plane(model: Any, pcs: Any) -> list[int]:
    """Return the two rows of `components_` that `pcs` numbers from 1."""
    n_components = len(variance_shares(model))
    if n_components < 2:
        raise ValueError("The model has 1 component, and a plane needs 2. Fit n_components=2.")

    def is_component(number: Any) -> bool:
        return isinstance(number, Integral) and 1 <= int(number) <= n_components

    if np.shape(pcs) != (2,) or not all(is_component(number) for number in pcs):
        raise ValueError(
            f"pcs={pcs!r} does not name two of the model's {n_components} components. "
            f"Pass two integers from 1 to {n_components}, such as (1, 2)."
        )
    return [number - 1 for number in pcs]


def unrotated(model: Any) -> Any:
    """Return a model whose `transform` gives scores, which ZCA's does not."""
    return copy(model).set_params(whiten=True) if model.whiten == "zca" else model
