"""PCA that keeps its moments, so that it can take more rows or join another fit."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from array_api_compat import is_cupy_array
from sklearn.exceptions import NotFittedError
from sklearn.utils import metadata_routing
from sklearn.utils._param_validation import Interval

from .._backends.choice import choose_backend
from .._backends.cpu import CpuBackend
from .._backends.interchange import download, to_host
from .._backends.portable import Backend
from .._core.arrays import Precision
from .._core.moments import Moments
from .._solvers.covariance import from_moments
from .._solvers.fit import Fit, finish, plan_for
from .._solvers.passes import read_moments
from .._solvers.problem import Problem, Request
from .._sources import checks
from .._sources.progress import Progress
from .._sources.source import Source
from .model import Model

_SOLVED = {attribute.name for attribute in fields(Fit)} - {"device_"}


@dataclass(frozen=True)
class Seen:
    """The rows seen so far. It caches the solve, so that reading a result changes no attribute."""

    moments: Moments
    request: Request
    dtype: Precision
    #: Where to solve, if it is still usable.
    device: str = "cpu"

    def joined(self, earlier: "Seen", backend: Backend) -> "Seen":
        """Add earlier rows to these, whose scatter is on the back end and is overwritten."""
        moments = replace(earlier.moments, scatter=backend.load(earlier.moments.scatter))
        dtype: Precision = self.dtype if self.dtype == earlier.dtype else "float64"
        return replace(self, moments=self.moments.absorb(moments, backend), dtype=dtype)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle on the host, so that the model opens without a GPU."""
        state = {name: value for name, value in vars(self).items() if name != "problem"}
        return state | {"moments": download(self.moments)}

    @cached_property
    def problem(self) -> Problem:
        moments, request = self.moments, self.request
        # Axes are defined past the rank, so a count need not wait for that many rows.
        waiting = request if request.count is None else replace(request, n_components=None)
        try:
            waiting.check_shape(moments.count, len(moments.anchor))
            with np.errstate(all="ignore"):
                return Problem(request, moments, self.dtype)
        except ValueError as error:
            raise NotFittedError(f"The batches so far cannot be solved. {error}") from None

    @cached_property
    def fit(self) -> Fit:
        backend = choose_backend(self.device, np.empty(0), warn=False)
        with backend.active():
            return finish(
                backend, self.problem, from_moments(backend, self.problem), "covariance_eigh"
            )


class IncrementalPCA(Model):
    """Exact PCA of rows that arrive in batches, or that were fitted in separate places.

    A drop-in for `sklearn.decomposition.IncrementalPCA`. It keeps the mean and the p x p scatter
    in float64, so batches of any size and order give the same answer. The eigensolve waits until a
    result is read.

    Parameters
    ----------
    n_components, device, standardize, center, whiten, ddof, progress, copy
        As for `PCA`.
    batch_size : int or None
        Recorded as `batch_size_` for scikit-learn's sake. It cannot change the result.

    Examples
    --------
    >>> import gpupca
    >>> pca = gpupca.IncrementalPCA(1).partial_fit([[0, 0], [3, 4]]).partial_fit([[6, 8]])
    >>> pca.components_.round(6), pca.n_samples_seen_
    (array([[0.6, 0.8]]), 3)
    """

    __metadata_request__partial_fit: ClassVar = {"check_input": metadata_routing.UNUSED}
    _parameter_constraints: ClassVar[dict[str, Any]] = Model._parameter_constraints | {
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
    }
    _seen: Seen

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        batch_size: int | None = None,
        device: Any = "auto",
        standardize: bool = False,
        center: bool = True,
        whiten: bool = False,
        ddof: float = 1,
        progress: bool | str = "auto",
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.batch_size = batch_size
        self.device = device
        self.standardize = standardize
        self.center = center
        self.whiten = whiten
        self.ddof = ddof
        self.progress = progress
        self.copy = copy

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget earlier rows, and take those of `X`."""
        request, source = self._request(), self._open_to_fit(X, sample_weight)
        request.check_shape(source.rows or np.inf, source.columns)
        seen = self._read(source, request, None, warn=True)
        request.check_shape(seen.moments.count, source.columns)
        _ = seen.problem  # No later batch will mend what this refuses.
        self._keep(seen, source.names)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Return ``fit(X).transform(X)``."""
        self._refuse_one_shot(X)
        with self._restored_on_failure():
            return self.fit(X, sample_weight=sample_weight).transform(X)

    def partial_fit(
        self, X: Any, y: Any = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        """Add a batch of any number of rows. One that is refused leaves the model as it was.

        Input is checked whatever `check_input` says, since that costs nothing.
        """
        request, source = self._request(), self._open_to_fit(X, sample_weight)
        first = not self.__sklearn_is_fitted__()
        if not first:
            self._check_features(source)
        request.check_shape(np.inf, source.columns)
        if source.weights is not None and not source.weights.any():
            return self
        earlier = None if first else self._seen
        seen = self._read(source, request, earlier, warn=first or self.device_ != "cpu")
        self._keep(seen, source.names if first else vars(self).get("feature_names_in_"))
        return self

    def merge(self, other: "IncrementalPCA") -> Self:
        """Add the rows that `other` has seen, and return this model. `other` is not changed.

        Examples
        --------
        >>> import gpupca
        >>> a = gpupca.IncrementalPCA().fit([[0], [1]])
        >>> a.merge(gpupca.IncrementalPCA().fit([[2], [3], [4]])).explained_variance_
        array([2.5])
        """
        if not isinstance(other, IncrementalPCA):
            raise TypeError(
                f"Only an IncrementalPCA keeps what merge needs, not a {type(other).__name__}."
            )
        request = self._request()
        if not other.__sklearn_is_fitted__():
            return self
        names = getattr(other, "feature_names_in_", None)
        if self.__sklearn_is_fitted__():
            own = getattr(self, "feature_names_in_", names)
            if other.n_features_in_ != self.n_features_in_ or not (
                names is None or (own == names).all()
            ):
                raise ValueError(
                    f"The models have different features ({self.n_features_in_} here and "
                    f"{other.n_features_in_} there). Give both the same columns, in order."
                )
        request.check_shape(np.inf, other.n_features_in_)
        seen, host = (
            Seen(other._seen.moments, request, other._seen.dtype, other.device_),
            CpuBackend(),
        )
        if self.__sklearn_is_fitted__():
            own = replace(seen.moments, scatter=np.array(host.load(seen.moments.scatter)))
            with host.active():
                seen = replace(seen, moments=own).joined(self._seen, host)
            names = vars(self).get("feature_names_in_")
        self._keep(seen, names)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_seen" in vars(self)

    def __getattr__(self, name: str) -> Any:
        if "_seen" in vars(self) and name in _SOLVED:
            if name in ("mean_", "scale_") and self._seen.moments.count < 2:
                return {"mean_": self._seen.moments.mean * self._seen.request.center}.get(name)
            if name in ("mean_", "scale_"):  # These need no eigensolve.
                return getattr(self._seen.problem, name[:-1])
            return getattr(self._seen.fit, name)
        return object.__getattribute__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(_SOLVED - vars(self).keys() if "_seen" in vars(self) else ())]

    def _read(self, source: Source, request: Request, earlier: Seen | None, *, warn: bool) -> Seen:
        job = self._one_pass_job(source, request, source.assumed_rows())
        backend = self._backend_to_fit(source, job, warn=warn)
        device = backend.name if backend.name.startswith("cuda") else "cpu"
        with backend.active(), Progress(self.progress) as source.progress:
            plan_for(job, backend)  # Refuses a matrix that cannot fit, before it is allocated.
            moments = read_moments(source, backend, "float64", full=True)
            # The scatter stays on a GPU for the next batch, if it is CuPy's.
            if is_cupy_array(moments.scatter) and device != "cpu":
                with backend.lasting():
                    moments = replace(moments, scatter=moments.scatter.copy())
            else:
                moments, backend = download(moments), CpuBackend()
            seen = Seen(moments, request, source.dtype, device)
            return seen if earlier is None else seen.joined(earlier, backend)

    def _keep(self, seen: Seen, names: Any) -> None:
        moments, columns = seen.moments, len(seen.moments.anchor)
        if not np.isfinite(squares := to_host(moments.squares)).all():
            raise checks.overflow()
        attributes = {
            "_seen": seen,
            "var_": np.maximum(squares, 0) / moments.weight,
            "n_samples_seen_": moments.count,
            "batch_size_": self.batch_size or 5 * columns,
            "device_": seen.device,
        }
        self._adopt(attributes, columns, names)
