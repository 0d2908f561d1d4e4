"""New models from a fitted one: with fewer components, or for another library."""

from copy import deepcopy
from typing import Any, Self

from .._core.model import Model
from .._sources.grid import Grid
from .edits import FOR_LIKELIHOOD, FOR_WHITENING
from .shaping import parse_feature_axes
from .stateful import Stateful
from .truncation import truncated_results


class Derivable(Stateful):
    """The methods that return another model, and leave this one as it is."""

    def truncate(self, n_components: int | float) -> Self:
        """Return the model that a fit with fewer components would give, without that fit.

        Parameters
        ----------
        n_components : int or float in (0, 1)
            A count, or a share of the variance. This model's components must cover it.

        Returns
        -------
        PCA or IncrementalPCA
            A new one. Its `solver_`, `device_` and `steps_` describe the fit that ran.

        Examples
        --------
        >>> import gpupca
        >>> full = gpupca.PCA().fit([[1, 2, 0], [3, 5, 1], [4, 9, 0], [8, 16, 1]])
        >>> full.truncate(2).components_.shape, full.truncate(0.9).n_components_
        ((2, 3), 1)
        """
        if "imputation_noise_" in (state := self._state_with_results()):
            raise ValueError(
                "With missing='iterative' the filled values depend on n_components, so no fit "
                "would give the truncation. Fit again, or fit impute(X) with missing='mean'."
            )
        results = truncated_results(state, self._model(FOR_WHITENING, state), n_components)
        # A stream's rows are never changed, so both models may hold them.
        shared = {name: state[name] for name in ("_seen", "device") if name in state}
        changed = results | shared | {"n_components": n_components}
        smaller = object.__new__(type(self))
        others = {name: value for name, value in state.items() if name not in changed}
        smaller._replace_state(deepcopy(others) | changed)
        return smaller

    def to_torch(self) -> Any:
        """Return `transform` as a PyTorch layer, whose `inverse` is `inverse_transform`.

        Returns
        -------
        torch.nn.Module
            It holds a copy of the model as buffers, on the CPU and in the dtype of `components_`.
            Without `feature_axes`, it works on the last axis, as `torch.nn.Linear` does.

        Examples
        --------
        >>> import gpupca, torch  # doctest: +SKIP
        >>> layer = gpupca.PCA(1).fit([[0, 0], [6, 8]]).to_torch()  # doctest: +SKIP
        >>> layer(torch.tensor([[9.0, 12.0]]))  # doctest: +SKIP
        tensor([[10.]])
        """
        from .._exports.torch_layer import PCALayer

        self._refuse_own_transform(
            "a PyTorch layer would leave it out. Wrap the base class's layer"
        )
        state = self._state_with_results()
        model = self._model_to_export(state)
        axes = self._feature_positions(state) or (-1,)
        shape = self._fitted_grid(state, model).shape if self.feature_axes is not None else None
        return PCALayer(model, axes, shape or model.axes.shape[1:])

    def to_sklearn(self) -> Any:
        """Return scikit-learn's own estimator with the same `transform` and `inverse_transform`.

        Returns
        -------
        sklearn.decomposition.PCA, IncrementalPCA or sklearn.pipeline.Pipeline
            Fitted, and free of gpupca. Standardizing, ZCA, `whiten_eps` and whitened null
            components need a pipeline. It takes matrices, with any feature axes flattened.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1, standardize=True).fit([[0, 0], [6, 8]]).to_sklearn()
        Pipeline(steps=[('scale', StandardScaler()), ('pca', PCA(n_components=1))])
        """
        from .._exports.scikit_learn import equivalent

        self._refuse_own_transform(
            "scikit-learn's would leave it out. Use a Pipeline for that step"
        )
        state = self._state_with_results()
        if self._feature_positions(state) in ((0,), (-2,)):
            raise ValueError(
                f"feature_axes={self.feature_axes!r} would read a matrix by columns, and "
                "scikit-learn reads it by rows. Call set_params(feature_axes=None) first, and give "
                "the result matrices with one sample a row."
            )
        model = self._model_to_export(state)
        if all(name in state for name in FOR_LIKELIHOOD):  # Any components that were cut join it.
            model = model._replace(noise=self._model(FOR_LIKELIHOOD, state).noise)
        return equivalent(self._stored_name, model, state)

    def _model_to_export(self, state: dict[str, Any]) -> Model:
        model = self._model(self._needed_to_transform(), state)
        if self.missing != "error":
            raise ValueError(
                f"An exported model cannot fill gaps, as missing={self.missing!r} does. Call "
                "set_params(missing='error') first, and give it rows that are finite throughout."
            )
        return model

    def _feature_positions(self, state: dict[str, Any]) -> tuple[int, ...]:
        """Return `feature_axes` as positions. Names stand where they did in the fit."""
        if self.feature_axes is None:
            return ()
        axes, grid = parse_feature_axes(self.feature_axes), state.get("_gpupca_grid", Grid(()))
        if isinstance(axes[0], str) and not set(axes) <= set(grid.all_names):
            raise ValueError(
                f"feature_axes={self.feature_axes!r} names dimensions that the fitted data did not "
                "have. Set it to positions."
            )
        return tuple(grid.all_names.index(x) if isinstance(x, str) else x for x in axes)
