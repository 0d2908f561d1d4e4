from copy import deepcopy
from functools import reduce
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpupca._backends.cpu import CpuBackend
from gpupca._core.blocks import block_moments

from ..reference import B, reference


@pytest.mark.parametrize("full", [True, False])
def test_merging_in_any_order_keeps_the_digits_under_a_large_mean(full):
    X = B + 1e12
    parts = [
        block_moments(CpuBackend(), x, None, "float64", with_scatter=full)
        for x in np.split(X, [1, 9, 80])
    ]
    Z = reference(X).Z
    for order in permutations(parts):
        merged = reduce(lambda a, b: a.absorb(b, CpuBackend()), deepcopy(order))
        assert_allclose(merged.squares, (Z * Z).sum(axis=0), rtol=1e-12)
        assert not full or np.allclose(merged.scatter, Z.T @ Z, rtol=1e-12, atol=0)
        assert (merged.count, merged.weight) == (200, 200)


def test_rows_that_fool_the_sampled_shift_cost_no_accuracy():
    X = np.random.default_rng(0).normal(size=(256 * 401, 2)).astype("f4")
    X[::401] += 3000
    moments = block_moments(CpuBackend(), X, None, "float32", with_scatter=True)
    assert (moments.energy < 1.01 * moments.squares).all()
    assert_allclose(moments.scatter, np.cov(X.T) * (len(X) - 1), rtol=1e-5)
