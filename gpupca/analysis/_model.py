"""Reading a fitted model as NumPy arrays, through its public attributes and methods."""

import math
from copy import copy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._arrays.interchange import to_host
from .._arrays.types import Host
from .._sources.containers import unwrap


def component_names(count: int) -> list[str]:
    return [f"PC{number}" for number in range(1, count + 1)]


def variances(model: Any) -> Host:
    """Return the variance of each row of `components_`, which the user may have cut."""
    check_is_fitted(model)
    return np.asarray(model.explained_variance_, float)[: len(model.components_)]


def loadings(model: Any) -> Host:
    check_is_fitted(model)
    return np.asarray(model.loadings_, float)


def feature_variances(model: Any) -> Host:
    check_is_fitted(model)
    if not hasattr(model, "feature_variance_"):
        raise ValueError("The model has no feature_variance_. Fit it again, which sets that.")
    return np.asarray(model.feature_variance_, float)


def correlations(model: Any) -> Host:
    """Return each feature's correlation with each score, which is 0 if it does not vary."""
    deviations = np.sqrt(feature_variances(model))
    ratios = loadings(model) / np.where(deviations > 0, deviations, np.inf)[:, None]
    # Rounding in a small column's loadings must not explain more than all of it.
    explained: Host = ratios / np.maximum(np.linalg.norm(ratios, axis=1, keepdims=True), 1)
    return explained.clip(-1, 1)


def variance_columns(model: Any) -> dict[str, Host]:
    """Return the columns of `summary`."""
    kept = variances(model)
    shares = np.asarray(model.explained_variance_ratio_, float)[: len(kept)]
    cumulative = np.minimum(shares.cumsum(), 1)
    return {"deviation": np.sqrt(kept), "variance": kept, "share": shares, "cumulative": cumulative}


def whitened(model: Any) -> Any:
    """Return a model whose scores have unit variance, and come as arrays."""
    check_is_fitted(model)
    return copy(model).set_params(whiten=True, whiten_eps=0.0).set_output(transform="default")


def score_rows(model: Any, scores: Any, columns: Any = slice(None)) -> Host:
    """Return some of what `transform` gave for one array, in float64 with one sample a row."""
    values = np.moveaxis(to_host(unwrap(scores)), component_axis(model, scores), -1)[..., columns]
    rows: Host = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
    return rows.astype(float)


def component_axis(model: Any, scores: Any) -> int:
    axes = np.atleast_1d(model.feature_axes)
    if "component" in getattr(scores, "dims", ()):
        return int(scores.dims.index("component"))
    if axes.dtype.kind == "U":
        raise ValueError("The model's feature_axes are names. Pass X as a DataArray.")
    n_axes = len(scores.shape) + len(axes) - 1
    return len(scores.shape) - 1 if model.feature_axes is None else int(np.min(axes % n_axes))
