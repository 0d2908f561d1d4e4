"""The iteration alone, on planted spectra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpupca._backends.cpu import CpuBackend
from gpupca._core.accuracy import PROMISE
from gpupca._core.lanczos import Schedule, leading_pairs

SPECTRA = {
    "decaying": 1 / np.arange(1, 1501),
    "nearly flat": 1 - np.linspace(0, 0.9, 1500) ** 0.7,
    "a tie of 30": np.r_[np.ones(30), np.linspace(0.5, 0, 1470)],
    "a near tie of 30": np.r_[np.linspace(1, 1 - 3e-4, 30), np.linspace(0.5, 0, 1470)],
    "a loose cluster of 30": np.r_[np.linspace(1, 0.99, 30), np.linspace(0.5, 0, 1470)],
    "a tie below the top": np.r_[9, 7, 5, np.ones(20), np.linspace(0.9, 0, 1477)],
    "one just above a plateau": np.r_[1.0003, np.ones(700), np.linspace(0.1, 0, 799)],
    "rank 5": np.r_[5, 4, 3, 2, 1, np.zeros(1495)],
    "identity": np.ones(1500),
    "zero": np.zeros(1500),
}


def solve(values, count, dtype="float64", **schedule):
    products = []

    def product(rows):
        products.append(1)
        return rows * values

    with np.errstate(all="ignore"):
        found = leading_pairs(
            *(CpuBackend(), product, len(values), count),
            tolerance=PROMISE[dtype],
            noise=lambda top: 2e-16 * top,
            schedule=Schedule(8, **schedule),
            rng=np.random.default_rng(0),
        )
    return found, len(products)


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("count", [1, 8, 25])
@pytest.mark.parametrize(
    ("dtype", "value", "axis"), [("float32", 1e-4, 1e-3), ("float64", 1e-9, 1e-7)]
)
def test_planted_eigenpairs_are_found(name, count, dtype, value, axis):
    values = SPECTRA[name]
    found, _ = solve(values, count, dtype)
    assert_allclose(found.values, values[:count], rtol=value, atol=1e-14)
    assert_allclose(found.axes @ found.axes.T, np.eye(count), atol=1e-12)
    residuals = np.linalg.norm(found.axes * (values - found.values[:, None]), axis=1)
    assert (residuals <= axis * values[:count] + 1e-14).all()


def test_a_hopeless_iteration_gives_up_early():
    found, products = solve(SPECTRA["nearly flat"], 8, budget=15)
    assert found is None
    assert products < 15
