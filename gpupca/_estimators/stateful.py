"""An estimator's attributes as one state: replaced in one step, saved and pickled."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .._backends.choice import device_name
from .._core.completion import Completion
from .._core.imputation import Factors
from .._core.model import Model
from .._fit import Fit
from .._plan.options import Options
from .._sources.grid import Grid
from . import archive, edits, formats, storage
from .feature_weights import storable
from .shaping import parse_feature_axes

#: Stands for an attribute that `_replace_state` is to remove.
DROP = object()
#: An instance's own dict, whatever a subclass makes of `__dict__`.
_DICT = vars(next(kind for kind in BaseEstimator.__mro__ if "__dict__" in vars(kind)))["__dict__"]


class Stateful(BaseEstimator):  # type: ignore[misc]
    """The part of an estimator that keeps its attributes."""

    #: The class's name in a stored model.
    _stored_name: ClassVar[str]
    device: Any
    feature_axes: Any
    feature_weight: Any
    missing: str
    standardize: bool | str
    whiten: bool | str
    whiten_eps: float

    def _options(self) -> Options:
        """Return the parameters, validated."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one .npz file that `gpupca.load` reads.

        The file holds no pickle. An existing one is replaced only once the new one is whole.

        Parameters
        ----------
        path : path
            Used exactly as it is: no suffix is added.

        Examples
        --------
        >>> import gpupca, os, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gpupca.PCA(1).fit([[0, 0], [3, 4]]).save(os.path.join(folder, "pca.npz"))
        ...     os.listdir(folder)
        ['pca.npz']
        """
        check_is_fitted(self)
        self._options()
        self._refuse_own_transform(
            f"a model file would open as a plain {self._stored_name}. Use pickle or joblib for it"
        )
        state = self._raw_state()
        parameters = {name: state[name] for name in formats.PARAMETERS[self._stored_name]}
        parameters["device"] = device_name(self.device)
        if hasattr(parameters.get("random_state"), "bytes"):  # A generator has no portable form.
            parameters["random_state"] = None
        fitted = storage.fitted_part(state)
        if parameters.pop("feature_weight") is not None:
            fitted["parameters.feature_weight"] = storable(self.feature_weight, state)
        if "components_" in fitted:  # A model that was put together by hand may lack these.
            width = np.shape(fitted["components_"])[-1]
            fitted = {"n_features_in_": width, "device_": "cpu", "solver_": ""} | fitted
        if "scale_" in fitted or "_seen" not in fitted:
            fitted["scale_"] = self._applied_scale(state)
        archive.write(path, self._stored_name, parameters, storage.to_state(fitted))

    def __getstate__(self) -> dict[str, Any]:
        """Pickle a model file's state, beside whatever else has been assigned."""
        return {"gpupca.format": formats.FORMAT} | storage.to_state(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.get("gpupca.format", 1)
        if version > formats.FORMAT:
            raise archive.newer("This pickle", f"format {version}")
        own = formats.PARAMETERS[self._stored_name]
        defaults = {name: x for name, x in formats.LATER_PARAMETERS.items() if name in own}
        _DICT.__set__(self, defaults | storage.from_state(version, state))

    def _raw_state(self) -> dict[str, Any]:
        """Return the attributes as they stand. A fit puts another dict in this one's place."""
        state: dict[str, Any] = _DICT.__get__(self)
        return state

    def _state_with_results(self) -> dict[str, Any]:
        """Return `_raw_state`, with any results that were waiting to be read."""
        return self._raw_state()

    def _replace_state(self, attributes: dict[str, Any]) -> None:
        """Set attributes in one step, so that no failure or other thread can see half of them."""
        state = self._raw_state() | attributes
        _DICT.__set__(self, {name: value for name, value in state.items() if value is not DROP})

    @contextmanager
    def _restored_on_failure(self) -> Iterator[None]:
        state = self._raw_state()
        try:
            yield
        except BaseException:
            _DICT.__set__(self, state)
            raise

    def _fit_attributes(self, fit: Fit) -> dict[str, Any]:
        """Return what a fit sets."""
        record = edits.Record.of(fit.attributes, fit.noise_directions)
        attributes = dict.fromkeys(formats.OPTIONAL, DROP) | fit.attributes
        attributes["_gpupca_record"] = record
        if not self._owns_scale(self._raw_state()):
            del attributes["scale_"]
        return attributes

    def _model(self, needed: tuple[str, ...], state: dict[str, Any] | None = None) -> Model:
        """Return the model. Only the attributes that are `needed` must be there and agree."""
        state = state or self._state_with_results()
        for name in needed:
            if name not in state:
                check_is_fitted(self)
                raise NotFittedError(f"This {type(self).__name__} has no {name}. Fit or assign it.")
        if self.whiten and not (self.whiten in (True, "zca") and self.whiten_eps >= 0):
            self._options()  # They were set after the fit, and this says which is wrong.
        scale = self._applied_scale(state)
        return edits.current_model(state, needed, scale, self.whiten, self.whiten_eps)

    def _completion(self, state: dict[str, Any], model: Model) -> Completion | None:
        """Return how the model meets NaN, if it takes any."""
        if self.missing == "error" and model.live is None:
            return None
        counted = np.ones(len(model.mean), bool) if model.live is None else model.live
        if self.missing == "error":
            means = np.broadcast_to(np.asarray(state["mean_"], float), counted.shape)
            return Completion(~counted, counted, means, None)
        needed = {"mean": "fill_values_", "iterative": "imputation_noise_"}.get(self.missing)
        if needed not in state:
            self._options()  # It names a value that is not valid at all.
            raise ValueError(f"missing={self.missing!r} was set after the fit. Fit again with it.")
        factors = None
        if self.missing == "iterative" and len(model.axes):
            variances = self._model(edits.FOR_WHITENING, state).variances.astype(float)
            scale = np.ones(len(counted)) if model.scale is None else model.scale
            factors = Factors.of(
                model.mean, scale, model.axes, variances, state["imputation_noise_"]
            )
        return Completion(np.ones_like(counted), counted, state["fill_values_"], factors)

    def _needed_to_transform(self) -> tuple[str, ...]:
        return edits.FOR_WHITENING if self.whiten else edits.FOR_SCORES

    def _fitted_grid(self, state: dict[str, Any], model: Model) -> Grid:
        """Return the features' shape, which must have an entry for each of `feature_axes`."""
        grid: Grid = state.get("_gpupca_grid", Grid(model.axes.shape[1:]))
        if len(grid.shape) != len(parse_feature_axes(self.feature_axes)):
            raise ValueError(
                f"feature_axes={self.feature_axes!r} does not suit features that were fitted in "
                f"the shape {grid.shape}. Give it an axis for each entry, or fit again."
            )
        return grid

    def _refuse_own_transform(self, consequence: str) -> None:
        for name in self._overridden() & {"transform", "inverse_transform"}:
            raise TypeError(f"{type(self).__name__} has a {name} of its own, and {consequence}.")

    def _overridden(self) -> set[str]:
        """Return the names that a user's subclass defines."""
        users = takewhile(lambda kind: "_stored_name" not in vars(kind), type(self).__mro__)
        return {name for kind in users for name in vars(kind)}

    def _owns_scale(self, state: dict[str, Any]) -> bool:
        """Tell whether `scale_` is ours. scikit-learn leaves the name to subclasses."""
        record = state.get("_gpupca_record")
        if state.get("scale_") is None or (record is not None and record.standardized):
            return True
        return not self._overridden() & {"fit", "partial_fit", "fit_transform", "transform"}

    def _applied_scale(self, state: dict[str, Any]) -> Any:
        """Return `scale_`, unless it is a subclass's own."""
        copied = "_gpupca_record" not in state and self.standardize
        return state.get("scale_") if copied or self._owns_scale(state) else None
