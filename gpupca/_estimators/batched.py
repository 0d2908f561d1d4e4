"""Many small PCAs in one call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval, validate_params

from .._backends import interchange
from .._backends.choice import choose_backend
from .._backends.eager import uncompiled
from .._core import stacks
from .._core.arrays import Array, Precision
from .._solvers.problem import Request
from .._solvers.stacked import solve_stack, stack_pays
from .._sources import checks, outputs
from .._sources.arrays import real_array
from .model import Model


@dataclass(frozen=True, eq=False)
class BatchedPCA:
    """The result of `batched_pca`: `PCA`'s attributes with leading axes, in the input's library."""

    __module__ = "gpupca"

    components_: Array = field(repr=False)
    explained_variance_: Array = field(repr=False)
    explained_variance_ratio_: Array = field(repr=False)
    singular_values_: Array = field(repr=False)
    noise_variance_: Array = field(repr=False)
    mean_: Array = field(repr=False)
    scale_: Array | None = field(repr=False)
    n_components_: int
    n_samples_: int
    n_features_in_: int
    solver_: str
    device_: str
    whiten: bool

    @property
    def loadings_(self) -> Array:
        """The loadings, of shape (..., n_features, n_components)."""
        with interchange.at_home(self.components_):
            return self.components_.mT * self.explained_variance_[..., None, :] ** 0.5

    @uncompiled
    def transform(self, X: Any) -> Array:
        """Project rows of shape (..., m, n_features), each matrix on its own components."""
        stored = interchange.precision_of(self.components_)
        project = partial(
            stacks.stack_scores, whiten=self.whiten, length=self.n_samples_, stored=stored
        )
        return self._apply(project, X, self.n_features_in_)

    @uncompiled
    def inverse_transform(self, X: Any) -> Array:
        """Map scores of shape (..., m, n_components) back to rows in the original units."""
        return self._apply(partial(stacks.stack_rows, whiten=self.whiten), X, self.n_components_)

    def _apply(self, formula: Callable[..., Array], X: Any, width: int) -> Array:
        """Evaluate a formula of X and the model, in float64 beside X."""
        given, leading = real_array(X), tuple(self.components_.shape[:-2])
        shape = tuple(given.shape)
        if len(shape) < 2 or shape[-1] != width or shape[:-2] not in ((), leading):
            raise ValueError(f"X has shape {shape}. Pass {(*leading, 'm', width)} for any m rows.")
        in_place = interchange.runs_portably(given) or interchange.needs_gradient(given)
        array = given if in_place else interchange.to_host(given)
        backend = choose_backend("auto", array, differentiable=True)
        wide: Precision = "float64" if interchange.has_float64(array) else "float32"

        def beside(values: Array | None) -> Array | None:
            if values is None:
                return None
            return backend.asarray(
                backend.load(backend.view(interchange.like(values, array))), wide
            )

        def evaluate() -> Array:
            model = (
                self.mean_,
                self.scale_,
                self.components_,
                self.explained_variance_,
                self.noise_variance_,
            )
            result = formula(backend.xp, *map(beside, (array, *model)))
            result = backend.asarray(result, interchange.precision_of(given))
            # NaN survives a product.
            if not (math.isfinite(backend.total(result)) or outputs.all_finite(backend, result)):
                checks.refuse_non_finite_stack(array, 0, shape[:-2])
                raise checks.overflow()
            return result

        with backend.active():
            return outputs.deliver(backend, evaluate(), given)


@validate_params(  # type: ignore[untyped-decorator]
    {
        name: Model._parameter_constraints[name]
        for name in ("standardize", "center", "whiten", "ddof")
    }
    | {"n_components": [Interval(Integral, 1, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
def batched_pca(
    X: Any,
    n_components: int,
    *,
    device: Any = "auto",
    standardize: bool = False,
    center: bool = True,
    whiten: bool = False,
    ddof: float = 1,
) -> BatchedPCA:
    """Fit a separate PCA to each matrix of a stack.

    Parameters
    ----------
    X : array of shape (..., n_samples, n_features)
    n_components : int
    device, standardize, center, whiten, ddof
        As for `PCA`.

    Returns
    -------
    BatchedPCA
        Frozen. `components_` has shape (..., n_components, n_features), and so on.

    Examples
    --------
    >>> import gpupca, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(500, 40, 6))
    >>> fits = gpupca.batched_pca(X, 2)
    >>> fits.components_.shape, fits.transform(X).shape
    ((500, 2, 6), (500, 40, 2))
    """
    array = real_array(X)
    array = array if interchange.is_foreign(array) else np.asarray(array)
    shape = tuple(array.shape)
    if len(shape) < 2 or not math.prod(shape):
        raise ValueError(
            f"X has shape {shape}. Pass a stack of shape (..., n_samples, n_features)."
        )
    request = Request(n_components, center, standardize, ddof)
    request.check_shape(*shape[-2:])
    backend = choose_backend(device, array, pays=partial(stack_pays, shape))
    with backend.active():
        arrays = solve_stack(backend, array, request)
        attributes = {name: outputs.deliver(backend, arrays.pop(name), array) for name in [*arrays]}
    return BatchedPCA(
        **attributes | ({} if standardize else {"scale_": None}),
        n_components_=int(n_components),
        n_samples_=shape[-2],
        n_features_in_=shape[-1],
        solver_="covariance_eigh" if shape[-2] >= shape[-1] else "gram_eigh",
        device_=backend.name,
        whiten=bool(whiten),
    )
