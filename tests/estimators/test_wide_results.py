"""Row methods on wide rows, whose results are written in place and summed in parts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca

from ..memory import peak_bytes
from ..reference import decaying


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1, 1e3, 1e9])
def test_errors_and_likelihoods_of_long_rows_are_right_in_any_unit(backend, unit):
    X = (decaying(30, 9000) * unit).astype("f4")
    model = backend.fit(X, 3)
    rows, axes = X - model.mean_, model.components_.astype(float)
    scores = rows @ axes.T
    errors = ((rows - scores @ axes) ** 2).sum(axis=1)
    assert_allclose(backend.call(model.reconstruction_error, X), errors, rtol=2e-5)
    variances, noise = model.explained_variance_.astype(float), float(model.noise_variance_)
    distances = errors / noise + (scores**2 / variances).sum(axis=1)
    constant = np.log(variances).sum() + 8997 * np.log(noise) + 9000 * np.log(2 * np.pi)
    found = backend.call(model.score_samples, X)
    assert_allclose(found, -(distances + constant) / 2, rtol=2e-5)


@pytest.mark.parametrize("method", ["reconstruction_error", "score_samples"])
def test_the_residuals_of_long_rows_are_held_a_few_at_a_time(method):
    X = decaying(120, 40_000, "float32")
    measure = getattr(gpupca.PCA(3, device="cpu").fit(X), method)
    assert_allclose(measure(X)[::7], [measure(row[None])[0] for row in X[::7]], rtol=1e-5)
    assert peak_bytes(measure, X) < X.nbytes


def test_a_far_outlier_has_a_likelihood_if_float32_can_hold_it(backend):
    X = decaying(300, 20, "float32") * 5e4
    model, far = backend.fit(X, 4), X[:3].copy()
    far[1, 3] = 1e20
    right = model.score_samples(far.astype(float))
    assert_allclose(backend.call(model.score_samples, far), right, rtol=1e-5)


def test_a_reconstruction_needs_no_memory_beside_its_result():
    X = decaying(200, 9000, "float32")
    model = gpupca.PCA(3, device="cpu").fit(X)
    assert peak_bytes(model.inverse_transform, model.transform(X)) < 1.1 * X.nbytes
