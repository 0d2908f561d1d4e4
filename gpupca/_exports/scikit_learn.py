"""A model as fitted scikit-learn estimators, with nothing of gpupca's in them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import decomposition
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from .._arrays.types import Host
from .._core.model import Model

#: The attributes that keep their values, if the estimator has them.
_COPIED = (
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "noise_variance_",
    "n_samples_",
    "n_samples_seen_",
    "batch_size_",
)


def equivalent(kind: str, model: Model, state: Mapping[str, Any]) -> Any:
    """Return scikit-learn's class named `kind`, or a pipeline where that alone cannot be equal."""
    count, n_columns = model.axes.shape
    factors = model.whitening(np) if model.whiten and count else np.ones(count)
    # Its own whitening adds nothing to a variance, and takes any deviation under eps for eps.
    resolved = (factors > 0) & (factors * np.finfo(model.axes.dtype).eps < 1)
    own_whitening = bool(model.whiten and not model.whiten_eps and resolved.all())

    scale = np.ones(n_columns) if model.scale is None else model.scale
    attributes = {name: np.array(state[name])[()] for name in _COPIED if name in state}
    attributes |= {
        "components_": model.axes * (factors > 0)[:, None],
        "noise_variance_": model.noise,
        "mean_": np.array(model.mean) if model.scale is None else np.zeros(n_columns),
        "n_components_": count,
        "n_features_in_": n_columns,
    }
    for name in _COPIED[:3]:  # An edit may have cut the components alone.
        attributes |= {name: attributes[name][:count]} if name in attributes else {}
    if kind == "IncrementalPCA" and "var_" in state:
        attributes["var_"] = np.nan_to_num(state["var_"]) / scale**2

    steps = [] if model.scale is None else [("scale", _scaler(model.mean, scale, model.n_rows))]
    pca = getattr(decomposition, kind)(count, whiten=own_whitening)
    steps.append(("pca", _fitted(pca, attributes)))
    if model.whiten and not own_whitening:
        deviations = 1 / np.where(factors > 0, factors, 1)
        steps.append(("whiten", _scaler(np.zeros(count), deviations, model.n_rows)))
    if (rotation := model.rotation()) is not None:
        product = {"components_": np.array(rotation.T), "n_features_in_": count}
        steps.append(("rotate", _fitted(decomposition.TruncatedSVD(n_columns), product)))
    names = state.get("feature_names_in_")
    output = state.get("_sklearn_output_config", {}).get("transform")
    for _, step in steps:
        if names is not None:
            _fitted(step, {"feature_names_in_": np.array(names)})
        step.set_output(transform=output)
        names = None if output in (None, "default") else step.get_feature_names_out()
    return steps[0][1] if len(steps) == 1 else Pipeline(steps)


def _scaler(mean: Host, scale: Host, n_rows: float) -> Any:
    attributes = {
        "mean_": np.array(mean),
        "scale_": np.array(scale),
        "var_": scale**2,
        "n_samples_seen_": n_rows,
        "n_features_in_": len(scale),
    }
    return _fitted(StandardScaler(with_mean=bool(mean.any())), attributes)


def _fitted(estimator: Any, attributes: dict[str, Any]) -> Any:
    vars(estimator).update(attributes)
    return estimator
