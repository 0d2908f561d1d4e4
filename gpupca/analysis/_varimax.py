"""Varimax rotation (Kaiser, 1958)."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays.types import Host
from .._core.squarem import Squarem
from .._sources import blocks_of
from . import _model
from ._labels import by_component, feature_index, joined_index, pandas, sample_index

#: It stops once a sweep turns no pair by more than the first, in radians, or after the second.
LEAST_ANGLE, MOST_SWEEPS = 1e-8, 2000
#: Gradient steps end once they are shorter than the first, or after the second for each component.
LEAST_STEP, STEPS_PER_COMPONENT = 1e-10, 20
#: A pair whose criterion varies by less than this share of its size is left as it is.
FLAT = 1e-13
#: A feature that the components explain less than this plays no part.
LEAST_CORRELATION = 1e-5


@dataclass(frozen=True, eq=False)
class Varimax:
    """The result of `varimax`. Its components are ordered by falling variance.

    Attributes
    ----------
    loadings : pandas.DataFrame of shape (n_features, n_components)
        ``model.loadings_ @ rotation``.
    rotation : pandas.DataFrame of shape (n_components, n_components)
        Orthogonal, with a row for each of the model's components.
    variances : pandas.Series
        Each column's sum of squared loadings. Their total is the model's.

    Examples
    --------
    >>> from gpupca import PCA, analysis
    >>> analysis.varimax(PCA().fit([[0, 0], [2, 0], [1, 3]])).rotation.shape
    (2, 2)
    """

    loadings: Any
    rotation: Any
    variances: Any
    _whitened: Any = field(repr=False)

    def transform(self, X: Any) -> Any:
        """Return the rotated scores, which are whitened: uncorrelated, and of unit variance.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)

        Returns
        -------
        pandas.DataFrame of shape (n_samples, n_components)

        Examples
        --------
        >>> from gpupca import PCA, analysis
        >>> X = [[0, 0], [2, 0], [1, 3]]
        >>> analysis.varimax(PCA().fit(X)).transform(X).std().round(6).tolist()
        [1.0, 1.0]
        """
        model, rows, indexes = self._whitened, [], []
        for block in blocks_of(X) or [X]:
            scores = model.transform(block)
            rows.append(_model.score_rows(model, scores) @ self.rotation.to_numpy())
            indexes.append(sample_index(model, block, scores))
        return by_component(np.concatenate(rows), joined_index(indexes))


def varimax(model: Any, *, normalize: bool = True) -> Varimax:
    """Rotate the components so that each feature loads on few of them.

    Parameters
    ----------
    model : PCA or IncrementalPCA
        All its components are rotated, so truncate it to those that you keep.
    normalize : bool
        Kaiser's normalization: each feature counts equally, however little of it is explained.

    Returns
    -------
    Varimax

    Examples
    --------
    >>> from gpupca import PCA, analysis
    >>> from sklearn.datasets import load_wine
    >>> model = PCA(2, standardize="correlation").fit(load_wine().data)
    >>> analysis.varimax(model).variances.round(2).tolist()
    [4.63, 2.57]
    """
    loadings = _model.loadings(model)
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    # Normalizing would make a direction of the rounding in the others.
    varying = np.linalg.norm(_model.correlations(model), axis=1) > LEAST_CORRELATION
    sizes = lengths[varying] if normalize else lengths.max()
    rotation = _rotation(loadings[varying] / sizes)
    rotated = loadings @ rotation
    order = np.argsort(-np.sum(rotated**2, axis=0), kind="stable")
    rotation = (rotation * np.where(rotated.sum(axis=0) < 0, -1, 1))[:, order]

    table = by_component(loadings @ rotation, feature_index(model))
    variances = pandas().Series(np.sum(table.to_numpy() ** 2, axis=0), table.columns)
    return Varimax(table, by_component(rotation, table.columns), variances, _model.whitened(model))


def _rotation(loadings: Host) -> Host:
    """Climb by gradient steps, which are cheap, and finish by sweeps, which are sure."""
    start = np.eye(loadings.shape[1])
    return _swept(loadings, _climbed(loadings, start)) if loadings.size else start


def _climbed(loadings: Host, rotation: Host) -> Host:
    """Step to the rotation that is nearest the criterion's gradient, sped up by SQUAREM."""
    squarem = Squarem(units=np.ones_like(rotation))
    for _ in range(STEPS_PER_COMPONENT * len(rotation)):
        rotated = loadings @ rotation
        squares = rotated * rotated
        stepped = _nearest_orthogonal(loadings.T @ (rotated * (squares - squares.mean(axis=0))))
        if np.abs(stepped - rotation).max() < LEAST_STEP:
            return stepped
        rotation = _nearest_orthogonal(squarem.next_point(rotation, stepped))
    return rotation


def _nearest_orthogonal(matrix: Host) -> Host:
    left, _, right = np.linalg.svd(matrix)
    orthogonal: Host = left @ right
    return orthogonal


def _swept(loadings: Host, rotation: Host) -> Host:
    """Turn each pair of columns to its own best angle, in sweeps, until none turns.

    Unlike gradient steps, that cannot swing, or rest at a minimum, where symmetric data starts.
    """
    n_features, count = loadings.shape
    # A row for each component: its loadings, and then its part of the rotation.
    rows, rounds = np.hstack([(loadings @ rotation).T, rotation.T]), _disjoint_pairs(count)
    for _ in range(MOST_SWEEPS):
        largest = 0.0
        for first, second in rounds:
            points = rows[first] + 1j * rows[second]
            squares = points[:, :n_features] ** 2
            gain = np.einsum("ij,ij->i", squares, squares) - squares.sum(axis=1) ** 2 / n_features
            size = np.vecdot(squares, squares).real
            angles = np.where(np.abs(gain) > FLAT * size, np.angle(gain) / 4, 0)
            points *= np.exp(-1j * angles)[:, None]
            rows[first], rows[second] = points.real, points.imag
            largest = max(largest, np.abs(angles).max(initial=0))
        if largest < LEAST_ANGLE:
            return rows[:, n_features:].T
    message = f"varimax still turned by {largest:.0e} radians. Rotate fewer components."
    warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return rows[:, n_features:].T


def _disjoint_pairs(count: int) -> list[tuple[Host, Host]]:
    """Group all pairs so that no column is twice in a group: by their sum, modulo the count."""
    first, second = np.triu_indices(count, 1)
    groups = [(first + second) % count == remainder for remainder in range(count)]
    return [(first[group], second[group]) for group in groups]
