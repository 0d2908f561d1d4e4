"""Small integers, which are multiplied exactly in float32."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpupca
from gpupca._backends import integers
from gpupca._backends.cpu import CpuBackend

from ..reference import assert_accurate, normal

KINDS = {
    "pixels": lambda x: (x.cumsum(axis=1) * 40 + 128).clip(0, 255).astype("uint8"),
    "extremes": lambda x: np.where(np.sort(x, axis=0) > 0.5, 127, -128).astype("int8"),
    "rare": lambda x: np.where(x > 3, 0, 255).astype("uint8"),
    "bool": lambda x: x > 1,
    "counts": lambda x: np.rint(np.exp(x)).astype("int64"),
    "large": lambda x: (x * 1e4).astype("int32"),
    "one huge": lambda x: np.where(x == x.max(), 2**24 + 1, x > 0),
}


@pytest.mark.parametrize("kind", list(KINDS)[:5])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_scatter_is_exact(kind, order):
    X = np.asarray(KINDS[kind](normal(9000, 30)), order=order)
    shift = np.rint(X.mean(axis=0))
    rows = X.astype("int64") - shift.astype("int64")
    sums, scatter, _ = CpuBackend().shifted_sums(X, shift, None, "float64", True)
    assert_array_equal(scatter, rows.T @ rows)
    assert_array_equal(sums, rows.sum(axis=0))
    assert kind == "extremes" or integers.shifted_scatter(CpuBackend(), X, shift) is not None
    squares = CpuBackend().shifted_sums(X, shift, None, "float64", False)[1]
    assert_array_equal(squares, (rows * rows).sum(axis=0))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(2500, 20), (20, 2500)])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
def test_integers_meet_float64s_promise(kind, shape, options):
    X, weights = KINDS[kind](normal(*shape)), np.arange(shape[0]) % 3 / 7
    model = gpupca.PCA(device="cpu", **options)
    assert_accurate(model.fit(X), X)
    assert_accurate(model.fit(X, sample_weight=weights), X, weights)


@pytest.mark.parametrize("kind", list(KINDS)[:4])
def test_wide_bytes_on_every_back_end(backend, kind):
    X, weights = KINDS[kind](normal(30, 3000)), np.arange(30) % 3
    assert_accurate(backend.fit(X, sample_weight=weights), X, weights)
