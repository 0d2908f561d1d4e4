"""The PCA estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from .._backends.interchange import needs_gradient
from .._backends.portable import Backend
from .._solvers import stream
from .._solvers.covariance import from_moments, without_entry_rounding
from .._solvers.fit import SOLVERS, check_square_fits, describe_job, finish, solve
from .._solvers.plan import Job
from .._solvers.problem import Problem, no_weight
from .._sources import kept
from .._sources.covariance import covariance_moments
from .._sources.progress import Progress
from .._sources.source import Source
from .model import Model

#: Up to this width the covariance solver serves any number of rows, so they need no counting.
NARROW = 2048


class PCA(Model):
    """Exact principal component analysis, on a GPU or a CPU.

    A drop-in for `sklearn.decomposition.PCA`. docs/api.md lists the inputs and attributes.

    Parameters
    ----------
    n_components : int, float in (0, 1), "mle" or None
        A count, a share of the variance, Minka's estimate, or all of them.
    device : "auto", "cpu", "cuda", "cuda:N", torch.device or cupy.cuda.Device
        "auto" leaves GPU arrays on their GPU, and sends host data to one when that pays. With no
        usable GPU, "cuda" runs on the CPU with a `DeviceFallbackWarning`.
    standardize : bool
        Scale each column to unit variance first, as `StandardScaler` does.
    center : bool
        If False, decompose the raw second moments, as a truncated SVD does.
    whiten : bool
        Scale the scores to unit variance.
    ddof : float
        Variances divide by ``n - ddof``.
    svd_solver : "auto", "covariance_eigh", "gram_eigh", "krylov" or "full"
        All are exact. "randomized" and "arpack" select "krylov".
    tol, iterated_power, n_oversamples
        For Krylov only. A `tol` looser than the accuracy promise, or an integer `iterated_power`,
        asks for an approximation.
    random_state : int, RandomState or None
        Seeds Krylov's start. None is a fixed seed.
    progress : bool or "auto"
        Show a bar after two seconds; with "auto", only on a terminal or in a notebook.
    copy, power_iteration_normalizer
        Accepted for scikit-learn's sake. They change nothing.

    Examples
    --------
    >>> import gpupca
    >>> pca = gpupca.PCA(2).fit([[1, 2, 0], [3, 5, 1], [4, 9, 0], [8, 16, 1]])
    >>> pca.explained_variance_ratio_.round(3)
    array([0.992, 0.008])
    """

    __module__ = "gpupca"
    _stored_name = "PCA"
    _parameter_constraints: ClassVar[dict[str, Any]] = Model._parameter_constraints | {
        "svd_solver": [StrOptions({"auto", "randomized", "arpack", *SOLVERS})],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state", np.random.Generator],
        "iterated_power": [StrOptions({"auto"}), Interval(Integral, 0, None, closed="left")],
        "n_oversamples": [Interval(Integral, 1, None, closed="left")],
        "power_iteration_normalizer": [StrOptions({"auto", "QR", "LU", "none"})],
    }

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        device: Any = "auto",
        standardize: bool = False,
        center: bool = True,
        whiten: bool = False,
        ddof: float = 1,
        svd_solver: str = "auto",
        tol: float = 0.0,
        random_state: Any = None,
        progress: bool | str = "auto",
        copy: bool = True,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.device = device
        self.standardize = standardize
        self.center = center
        self.whiten = whiten
        self.ddof = ddof
        self.svd_solver = svd_solver
        self.tol = tol
        self.random_state = random_state
        self.progress = progress
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components of `X`: a matrix of shape (n_samples, n_features), or its blocks.

        Integer weights equal repeated rows, and a row of weight 0 has no influence.
        """
        with self._fitted(X, sample_weight, reused=False):
            return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Return ``fit(X).transform(X)``. Blocks sent to a GPU stay there between the two."""
        self._refuse_one_shot(X)
        with self._restored_on_failure(), self._fitted(X, sample_weight, True) as (source, backend):
            model = self._projection(self._raw_state(), variances=self.whiten)
            if needs_gradient(source.example):
                return self._framed(self._map(source, model.scores, model.axes.shape[:1]))
            return self._framed(source.map(backend, model.scores, model.axes.shape[:1]))

    def fit_covariance(self, C: Any, *, n_samples: int, mean: Any = None) -> Self:
        """Fit from the covariance matrix of `n_samples` rows, computed with this model's `ddof`.

        `mean` is subtracted by `transform`, and defaults to zeros.

        Examples
        --------
        >>> import gpupca
        >>> pca = gpupca.PCA().fit_covariance([[3, 2], [2, 4]], n_samples=100)
        >>> pca.explained_variance_.round(3)
        array([5.562, 1.438])
        """
        request, source = self._request(), self._open_to_fit(C, None)
        if not isinstance(n_samples, Integral):
            raise TypeError(f"n_samples={n_samples!r} is not an integer. Pass the number of rows.")
        request.check_shape(n_samples, source.columns)
        job = Job(source.columns, source.columns, request.count, source.dtype, rereadable=False)
        backend = self._backend_to_fit(source, job)
        with backend.active():
            check_square_fits("fit_covariance", source.columns, backend)
            moments = covariance_moments(source, int(n_samples), request.ddof, mean)
            problem = Problem(request, moments, source.dtype)
            problem.rank = source.columns  # A shrunk covariance has more rank than its rows.
            spectrum = without_entry_rounding(problem, from_moments(backend, problem))
            fit = finish(backend, problem, spectrum, "covariance_eigh")
            del spectrum
        self._replace_state(self._fit_attributes(fit), self._feature_attributes(source))
        return self

    @contextmanager
    def _fitted(self, X: Any, sample_weight: Any, reused: bool) -> Iterator[tuple[Source, Backend]]:
        """Fit, and yield the source and the back end while that still holds its blocks."""
        request = replace(self._request(), tol=self.tol, seed=self._seed())
        source = self._open_to_fit(X, sample_weight)
        features = self._feature_attributes(source)
        solver: Any = "krylov" if self.svd_solver in ("randomized", "arpack") else self.svd_solver
        if not source.rereadable and solver == "auto" and (blocks := stream.hold(source)):
            source = kept.reopen(blocks, source.weights)
        source.reused = reused
        if source.columns > NARROW or solver not in ("auto", "covariance_eigh"):
            source.count_rows()
        job = describe_job(source, request)
        counted = source.rows is not None or source.weights is not None
        if source.weights is not None and not source.weights.any():
            raise no_weight()
        request.check_shape(job.rows if counted else np.inf, source.columns)
        if not counted and solver == "auto" and source.rereadable:
            solver = "covariance_eigh"
        # Power iterations come on top of one product to sample and one to project.
        steps = None if isinstance(self.iterated_power, str) else self.iterated_power + 2
        job = replace(job, solver=solver, oversamples=self.n_oversamples, steps=steps)
        backend = self._backend_to_fit(source, job)
        with backend.active(), Progress(self.progress) as source.progress:
            self._replace_state(
                self._fit_attributes(solve(source, backend, request, job)), features
            )
            yield source, backend

    def _seed(self) -> int:
        state = self.random_state
        if state is None or isinstance(state, Integral):
            return int(state or 0)
        return int.from_bytes(state.bytes(8))
