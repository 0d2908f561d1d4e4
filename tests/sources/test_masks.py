"""A mask is found, and located, whatever holds it."""

from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca

from ..optional import need
from ..reference import B, assert_accurate, decaying, normal
from .mocks import Store, Variable


def nested_lists(X):
    return [list(row) for row in X]


def objects(X):
    array = np.empty(X.shape, object)
    for index in np.ndindex(X.shape):
        array[index] = X[index]
    return array


HOLDERS = {
    "array": lambda X: X,
    "masked objects": lambda X: X.astype(object),
    "rows": list,
    "deque": deque,
    "nested lists": nested_lists,
    "objects": objects,
    "variable": Variable,
    "variables for rows": lambda X: [Variable(row) for row in X],
    "long chunks": lambda X: Store(X, (1, X.shape[1])),
    "blocks": lambda X: [X[:5].data, X[5:28], X[28:]],
    "variables": lambda X: [Variable(X[:20]), Variable(X[20:])],
    "stream": lambda X: iter([X[:20], list(X[20:])]),
    "dask": lambda X: need("dask.array").from_array(X, (11, 7)),
    "pandas vectors": lambda X: need("pandas").DataFrame({"embedding": list(X)}),
    "pandas objects": lambda X: need("pandas").DataFrame(objects(X)),
}


@pytest.mark.parametrize("shape", [(300, 12), (30, 100)])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_masked_value_is_located(host_backend, holder, shape):
    X, hold = np.ma.array(decaying(*shape), mask=False), HOLDERS[holder]
    model = host_backend.pca(2).fit(hold(X))
    assert_accurate(model, X.data, one_pass=holder == "stream")
    X[[27, 29], [shape[1] - 1, 1]] = np.ma.masked
    message = f"^X has masked values, first at row 27, column {shape[1] - 1}\\."
    for method in (model.fit, model.transform, gpupca.IncrementalPCA().partial_fit):
        with pytest.raises(ValueError, match=message):
            np.asarray(method(hold(X)))


@pytest.mark.parametrize("hold", [list, deque, objects, Variable])
def test_a_masked_weight_is_located(hold):
    weights = np.ma.array(np.arange(200.0))
    assert_accurate(gpupca.PCA().fit(B, sample_weight=hold(weights)), B, weights.data)
    weights[7] = np.ma.masked
    with pytest.raises(ValueError, match=r"sample_weight has masked values, first at row 7\."):
        gpupca.PCA().fit(B, sample_weight=hold(weights))


@pytest.mark.parametrize(
    "hold", [np.ma.array, list, nested_lists, Variable, HOLDERS["variables for rows"]]
)
def test_a_masked_value_is_located_in_a_stack(hold):
    stack = np.ma.array(normal(4, 9, 3))
    fits = gpupca.batched_pca(hold(stack), 2)
    assert_allclose(fits.mean_, stack.data.mean(axis=1))
    stack[2, 5, 1] = np.ma.masked
    for method in (fits.transform, lambda X: gpupca.batched_pca(X, 2)):
        with pytest.raises(ValueError, match=r"X\[2\] has masked values, first at row 5, column 1"):
            method(hold(stack))
