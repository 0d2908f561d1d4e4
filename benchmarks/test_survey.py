"""Every method, option and container beside scikit-learn's nearest equivalent."""

import os
import pickle
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn import decomposition
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpupca

from . import data, inputs
from .inputs import CONTAINERS, LARGE, MATRICES, PLAIN, REAL, SMALL, TALL, WIDE

PCA = partial(gpupca.PCA, device="cpu")
IncrementalPCA = partial(gpupca.IncrementalPCA, device="cpu")
ROW_METHODS = ["transform", "inverse_transform", "score_samples", "reconstruction_error"]
#: Ours, and how scikit-learn does the same, from a count of components.
OPTIONS = {
    "standardize": (
        {"standardize": True},
        lambda k: make_pipeline(StandardScaler(), decomposition.PCA(k)),
    ),
    "whiten": ({"whiten": True}, lambda k: decomposition.PCA(k, whiten=True)),
    "center=False": ({"center": False}, decomposition.TruncatedSVD),
    "full": ({"svd_solver": "full"}, lambda k: decomposition.PCA(k, svd_solver="full")),
    "randomized": (
        {"svd_solver": "randomized"},
        lambda k: decomposition.PCA(k, svd_solver="randomized"),
    ),
}


@pytest.fixture
def record(compare):
    def add(job, ours, theirs, against="scikit-learn"):
        compare("Survey", job, ours, against, theirs, rounds=3)

    return add


@pytest.fixture
def X(name, small):
    if small and name != SMALL:
        pytest.skip("not small")
    return inputs.load(name)[: 300 if small else None]


def count_for(X):
    return min(12, X.shape[1] - 2)


def dense(X):
    return X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)


def nearest(model, method):
    """Return scikit-learn's method, or the lines that stand in for it."""

    def residuals(X):
        return ((dense(X) - model.inverse_transform(model.transform(X))) ** 2).sum(axis=1)

    if method == "score_samples" and model.n_features_in_ < 3000:  # It inverts a p x p matrix.
        return lambda X: model.score_samples(dense(X) if scipy.sparse.issparse(X) else X)
    return residuals if method in ROW_METHODS[2:] else getattr(model, method)


METHODS = [(name, "NumPy", method) for name in MATRICES for method in ("fit", "transform")]
METHODS += [
    (name, "NumPy", method)
    for name in (*PLAIN, *REAL, "900,000×7")
    for method in ("fit_transform", *ROW_METHODS[1:])
]
METHODS += [
    (name, container, method)
    for name in PLAIN
    for container in CONTAINERS[1:]
    for method in ("fit", "transform")
]
METHODS += [(TALL, container, "score_samples") for container in CONTAINERS[1:]]


@pytest.mark.parametrize(("name", "container", "method"), METHODS)
def test_method(record, X, tmp_path, name, container, method):
    ours, theirs = PCA(count_for(X)), decomposition.PCA(count_for(X))
    given = inputs.held_as(container, X, tmp_path)
    if method in ROW_METHODS:
        ours.fit(given), theirs.fit(inputs.for_scikit_learn(container, given))
    given = ours.transform(given) if method == "inverse_transform" else given
    peer = nearest(theirs, method)

    def call():
        result = getattr(ours, method)(given)
        return result.compute() if hasattr(result, "compute") else result

    job = f"{method} {name}" + f", {container}" * (container != "NumPy")
    record(job, call, lambda: peer(inputs.for_scikit_learn(container, given)))


@pytest.mark.parametrize(
    ("name", "count"),
    [(name, count) for name in MATRICES if name != "words" for count in (0.9, None)]
    + [(name, "mle") for name in (SMALL, TALL, "digits")],
)
def test_count(record, X, name, count):
    job = f"fit {name}, k={count or 'all'}"
    record(job, lambda: PCA(count).fit(X), lambda: decomposition.PCA(count).fit(X))


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("name", [*PLAIN, "diamonds", "MNIST"])
def test_option(record, X, name, option):
    (keywords, peer), count = OPTIONS[option], count_for(X)
    ours, theirs = PCA(count, **keywords), peer(count)
    job = f"fit_transform {name}, {option}"
    record(job, lambda: ours.fit_transform(X), lambda: theirs.fit_transform(X))


@pytest.mark.parametrize("name", PLAIN)
def test_weights(record, X, name):
    weights, theirs = np.arange(len(X)) % 3, decomposition.PCA(12)
    record(
        f"fit_transform {name}, sample_weight",
        lambda: PCA(12).fit_transform(X, sample_weight=weights),
        lambda: theirs.fit(X.repeat(weights, axis=0)).transform(X),
        "scikit-learn on repeated rows",
    )


@pytest.mark.parametrize("target", ["a frame", "out="])
@pytest.mark.parametrize("name", [SMALL, TALL])
def test_output(record, X, tmp_path, name, target):
    ours, theirs = PCA(12).fit(X), decomposition.PCA(12).fit(X)
    job = f"transform {name}, to {target}"
    if target == "out=":
        out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", X.dtype, (len(X), 12))
        record(job, lambda: ours.transform(X, out=out), lambda: np.copyto(out, theirs.transform(X)))
    else:
        pytest.importorskip("pandas")
        ours.set_output(transform="pandas"), theirs.set_output(transform="pandas")
        record(job, lambda: ours.transform(X), lambda: theirs.transform(X))


@pytest.mark.parametrize("method", ["get_covariance", "get_precision"])
@pytest.mark.parametrize("name", [SMALL, "2,600×1,700", "MNIST"])
def test_matrix(record, X, name, method):
    ours, theirs = PCA(12).fit(X), decomposition.PCA(12).fit(X)
    record(f"{method} {name}", getattr(ours, method), getattr(theirs, method))


@pytest.mark.parametrize("count", [12, None])
@pytest.mark.parametrize("name", [SMALL, LARGE, "2,600×1,700"])
def test_fit_covariance(record, X, name, count):
    C, order = np.cov(X.T), X.shape[1]
    record(
        f"fit_covariance {name}, k={count or 'all'}",
        lambda: PCA(count).fit_covariance(C, n_samples=len(X)),
        lambda: scipy.linalg.eigh(C, subset_by_index=count and (order - count, order - 1)),
        "SciPy's eigh",
    )


@pytest.mark.parametrize(
    ("name", "container"),
    [(name, "NumPy") for name in (*PLAIN, "diamonds", "MNIST")]
    + [(TALL, container) for container in ("uint8", "pandas", "PyTorch", "CSR")],
)
def test_partial_fit(record, X, name, container):
    batches = [inputs.held_as(container, X[start:20_000:4], None) for start in range(4)]

    def fed(model, convert):
        for batch in batches:
            model.partial_fit(convert(batch))
        return model.components_

    record(
        f"partial_fit {name}, {container}",
        lambda: fed(IncrementalPCA(count_for(X)), lambda batch: batch),
        lambda: fed(decomposition.IncrementalPCA(count_for(X)), dense),
    )


@pytest.mark.parametrize("name", [SMALL, LARGE, WIDE])
def test_merge(record, X, name):
    shards = [IncrementalPCA().fit(part) for part in np.array_split(X, 4)]

    def merged():
        model = IncrementalPCA(12)
        for shard in shards:
            model.merge(shard)
        return model.components_

    refit = partial(decomposition.PCA(12).fit, X)
    record(f"merge four shards of {name}", merged, refit, "scikit-learn on all the rows")


@pytest.mark.parametrize("shape", [(60, 500, 40), (5_000, 12, 3), (300, 15, 400), (4, 3_000, 300)])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_stack(record, small, shape, dtype):
    n_matrices, n_rows, n_columns = (2, 12, shape[2]) if small else shape
    rows = np.abs(data.factors(n_matrices * n_rows, n_columns) * 5).astype(dtype)
    X = rows.reshape(n_matrices, n_rows, n_columns)
    record(
        "batched_pca and transform {}×{}×{}, ".format(*shape) + dtype,
        lambda: gpupca.batched_pca(X, 2, device="cpu").transform(X),
        lambda: [decomposition.PCA(2).fit_transform(matrix) for matrix in X],
        "a loop over scikit-learn",
    )


@pytest.mark.parametrize("name", [SMALL, WIDE])
def test_save_and_load(record, X, tmp_path, name):
    ours, theirs = PCA().fit(X), decomposition.PCA().fit(X)

    def through_a_file():
        ours.save(tmp_path / "a")
        return gpupca.load(tmp_path / "a")

    def through_pickle():
        with (tmp_path / "b").open("wb") as file:
            pickle.dump(theirs, file)
            file.flush()
            os.fsync(file.fileno())
        return pickle.loads((tmp_path / "b").read_bytes())

    record(f"save and load {name}, k=all", through_a_file, through_pickle, "a synced pickle")
