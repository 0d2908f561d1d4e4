"""The PCA estimator."""

from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from .._arrays.tracing import needs_gradient
from .._core.spectrum import seed_of
from .._fit import SOLVERS, Fit
from .._fit_incomplete import fitting_any
from .._fit_scatter import fit_covariance
from .._plan.options import Options
from .._sources import checks, is_one_shot, open_source
from .._sources.arrays import host_array
from .._sources.grid import Grid
from .._sources.source import Source
from . import features
from .base import Estimator
from .shaping import parse_feature_axes


class PCA(Estimator):
    """Exact principal component analysis, on a GPU or a CPU.

    A drop-in for `sklearn.decomposition.PCA`. docs/api.md lists the inputs.

    Parameters
    ----------
    n_components : int, float in (0, 1), "mle" or None
        A count, a share of the variance, Minka's estimate, or all of them.
    device : "auto", "cpu", "cuda", "cuda:N", torch.device, cupy.cuda.Device or Backend
        "auto" leaves GPU arrays on their GPU, and sends host data to one when that pays. With no
        usable GPU, "cuda" runs on the CPU with a `DeviceFallbackWarning`.
    feature_axes : int, str, tuple of either, or None
        The axes that hold the features, by position or by a DataArray's dimension names. All others
        are samples: -1 for (batch, tokens, width), 1 for (N, C, H, W), (1, 2) for a stack of
        images. With None, X is a matrix.
    feature_weight : array in the shape of the features, or None
        Each column is multiplied by the root of its weight, after any standardizing. 0 drops it.
    missing : "error", "mean" or "iterative"
        What NaN, NA and masked entries get: a refusal, their column's mean, or the estimates of
        regularized iterative PCA, which needs a count of components.
    max_rounds : int
        The most rounds that "iterative" takes before it warns.
    standardize : bool or "correlation"
        Scale each column to unit variance first: as `StandardScaler` does, or with this model's
        `ddof`, so that the variances are the correlation matrix's eigenvalues.
    center : bool
        If False, decompose the raw second moments, as a truncated SVD does.
    whiten : bool or "zca"
        Scale the scores to unit variance. "zca" then turns them back to the features' own axes.
    whiten_eps : float
        Added to each variance before it whitens.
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

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal axes, by falling variance.
    explained_variance_, singular_values_ : ndarray of shape (n_components,)
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Shares of the variance of all the columns.
    loadings_ : ndarray of shape (n_features, n_components)
        The axes as columns, each times its standard deviation.
    noise_variance_ : float
        The mean variance in the directions that are left.
    mean_ : ndarray of shape (n_features,)
        In float64.
    scale_ : ndarray of shape (n_features,) or None
        The columns' standard deviations, with `standardize`.
    var_ : ndarray of shape (n_features,)
        Each column's variance, with ``ddof=0`` and its gaps filled.
    feature_variance_ : ndarray of shape (n_features,)
        The same as it was decomposed: scaled, weighted and with `ddof`. They sum to the total.
    feature_labels_ : ndarray of shape (n_features,)
        Only if the columns had names, or labels of any other kind.
    component_maps_ : array of shape (n_components, *feature_shape_)
        `components_` in the features' shape: a DataArray after one with `feature_axes`.
    feature_weight_ : ndarray of shape (n_features,)
        Only with weights, or with columns that have no value, whose weight is 0.
    fill_values_, gap_share_ : ndarray of shape (n_features,)
        Only with `missing`: the mean of each column's observed values, and the share of its gaps.
    imputation_noise_, n_rounds_ : float, int
        Only with ``missing="iterative"``: its noise variance, and the rounds that it took.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only after a table whose columns are named by strings.
    feature_shape_ : tuple of int
        Only with `feature_axes`. The other attributes have those axes flattened.
    solver_, device_ : str
        What gave the result, and where.
    steps_ : list of dict
        Each step that was tried, with its `solver`, `precision` and `outcome`, and what it cost.

    Examples
    --------
    >>> import gpupca
    >>> pca = gpupca.PCA(2).fit([[1, 2, 0], [3, 5, 1], [4, 9, 0], [8, 16, 1]])
    >>> pca.explained_variance_ratio_.round(3)
    array([0.992, 0.008])
    """

    __module__ = "gpupca"
    _stored_name = "PCA"
    _parameter_constraints: ClassVar[dict[str, Any]] = Estimator._parameter_constraints | {
        "max_rounds": [Interval(Integral, 1, None, closed="left")],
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
        feature_axes: Any = None,
        feature_weight: Any = None,
        missing: str = "error",
        max_rounds: int = 300,
        standardize: bool | str = False,
        center: bool = True,
        whiten: bool | str = False,
        whiten_eps: float = 0.0,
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
        self.feature_axes = feature_axes
        self.feature_weight = feature_weight
        self.missing = missing
        self.max_rounds = max_rounds
        self.standardize = standardize
        self.center = center
        self.whiten = whiten
        self.whiten_eps = whiten_eps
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
        """Find the components. A fit that fails leaves the model as it was.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            Integer weights equal repeated rows, and a row of weight 0 has no influence. With
            `feature_axes`, it has the shape of the sample axes, as an attention mask does.

        Returns
        -------
        self

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [3, 4]]).components_.round(6)
        array([[0.6, 0.8]])
        """
        options = self._solver_options()
        if self.missing == "iterative" and is_one_shot(X):
            raise ValueError(
                f"missing='iterative' reads X in every round, and a {type(X).__name__} is read "
                "only once. Pass a list of the blocks, or missing='mean'."
            )
        source, weights, options = self._open_to_fit(X, sample_weight, self._shaping(), options)
        with fitting_any(source, weights, options) as (fit, _):
            return self._adopt(fit, source)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Return ``fit(X).transform(X)``. Blocks sent to a GPU stay there between the two.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. X is read twice, so it cannot be a generator.

        Returns
        -------
        array of shape (n_samples, n_components)
            In the library and on the device of `X`.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit_transform([[0, 0], [6, 8]]).round(6)
        array([[-5.],
               [ 5.]])
        """
        self._refuse_one_shot(X)
        options, shaping = self._solver_options(), self._shaping()
        source, weights, options = self._open_to_fit(X, sample_weight, shaping, options)
        with (
            self._restored_on_failure(),
            fitting_any(source, weights, options, will_reread=True) as (fit, runner),
        ):
            model = self._adopt(fit, source)._model(self._needed_to_transform())
            # A fit works outside the graph of gradients, and the scores must stay in it.
            if runner is None or needs_gradient(source.example):
                gaps = self._completion(self._raw_state(), model)
                return self._scores(
                    model, partial(self._map, replace(source, gaps=None), gaps), shaping
                )
            return self._scores(model, runner.map, shaping)

    def fit_covariance(self, C: Any, *, n_samples: int, mean: Any = None) -> Self:
        """Find the components of rows that are known only by their covariance matrix.

        Parameters
        ----------
        C : matrix of shape (n_features, n_features)
            Computed with this model's `ddof`.
        n_samples : int
            The number of rows.
        mean : array of shape (n_features,), optional
            What `transform` subtracts. The default is zeros. With several `feature_axes`, it is
            needed, and gives the features their shape.

        Returns
        -------
        self

        Examples
        --------
        >>> import gpupca
        >>> pca = gpupca.PCA().fit_covariance([[3, 2], [2, 4]], n_samples=100)
        >>> pca.explained_variance_.round(3)
        array([5.562, 1.438])
        """
        options, source = self._options(), open_source(C)
        checks.check_not_empty(source.n_rows, source.n_columns)
        if self.missing == "iterative":
            raise ValueError("missing='iterative' needs rows. Pass them to fit, or use 'mean'.")
        if self.feature_axes is not None:
            source, mean = self._with_shape_of_mean(source, mean)
        if not isinstance(n_samples, Integral):
            raise TypeError(f"n_samples={n_samples!r} is not an integer. Pass the number of rows.")
        options = self._with_feature_weights(options, features.described(source))
        options.check_shape(n_samples, source.n_columns)
        return self._adopt(fit_covariance(source, int(n_samples), mean, options), source)

    def _with_shape_of_mean(self, source: Source, mean: Any) -> tuple[Source, Any]:
        """Give a covariance matrix's features a shape, and flatten the mean."""
        axes = parse_feature_axes(self.feature_axes)
        mean = np.zeros(source.n_columns) if mean is None else host_array(mean, "mean")
        if isinstance(axes[0], str) or mean.ndim != len(axes):
            raise ValueError(
                f"feature_axes={self.feature_axes!r} needs what a covariance matrix lacks. Give it "
                "as positions, and pass a mean with an axis for each."
            )
        return source.on_grid(Grid(mean.shape)), mean.ravel()

    def _adopt(self, fit: Fit, source: Source) -> Self:
        self._replace_state(self._fit_attributes(fit) | features.attributes(source))
        return self

    def _solver_options(self) -> Options:
        options, power = self._options(), self.iterated_power
        if self.missing == "iterative" and options.count is None:
            raise ValueError(
                f"missing='iterative' needs a count of components, and n_components is "
                f"{self.n_components!r}. Pass an integer: a fit with 'mean' helps to choose."
            )
        return replace(
            options,
            max_rounds=self.max_rounds,
            solver="krylov" if self.svd_solver in ("randomized", "arpack") else self.svd_solver,  # type: ignore[arg-type]
            tol=self.tol,
            seed=seed_of(self.random_state),
            oversamples=self.n_oversamples,
            # Power iterations come on top of one product to sample and one to project.
            most_products=None if isinstance(power, str) else power + 2,
        )
