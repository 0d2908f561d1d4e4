"""Reading a fitted model, through its public attributes and methods."""

from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._host import Host, to_numpy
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
    return [f"PC{number} ({share:.1%})" for number, share in enumerate(shares, start=1)]


def feature_names(model: Any, features: Host) -> list[str]:
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        return [f"x{feature}" for feature in features]
    return [shorten(names[feature]) for feature in features]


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


def scores_in_plane(model: Any, X: Any, plane: list[int]) -> Host:
    if model.whiten == "zca":  # Its output has the features' axes, not the components'.
        model = copy(model).set_params(whiten=True)
    scores = model.transform(X)
    parts = scores if isinstance(scores, list) else [scores]
    in_plane = [one_sample_a_row(model, part)[:, plane] for part in parts]
    return np.concatenate(in_plane, dtype=float)  # (n_samples, 2)


def one_sample_a_row(model: Any, scores: Any) -> Host:
    axes, position = np.atleast_1d(model.feature_axes), -1
    if "component" in getattr(scores, "dims", ()):
        scores, position = scores.data, scores.dims.index("component")
    elif axes.dtype.kind == "i":
        position = int(np.min(axes % (scores.ndim + len(axes) - 1)))
    elif axes.dtype.kind == "U":
        raise ValueError("The model's feature_axes are names. Pass X as a DataArray.")
    values = np.moveaxis(to_numpy(scores), position, -1)
    return values.reshape(-1, values.shape[-1])


def loadings_in_plane(model: Any, plane: list[int]) -> Host:
    deviations = np.sqrt(model.explained_variance_[plane], dtype=float)
    loadings: Host = model.components_[plane].T * deviations  # (n_features, 2)
    return loadings
