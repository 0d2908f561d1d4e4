"""Calls beside a plainer way to make them, or beside gpupca on plainer data."""

from functools import partial

import numpy as np
import pytest

import gpupca

from . import data


@pytest.fixture
def record(compare):
    return partial(compare, "Overheads")


def test_short_batches(record, size):
    X = data.factors(*size(16_000, 768))
    batches = np.array_split(X, len(X) // 32)

    def ours():
        model = gpupca.IncrementalPCA(20, device="cpu")
        for batch in batches:
            model.partial_fit(batch)

    def bare():
        total = np.zeros((X.shape[1], X.shape[1]))
        for batch in batches:
            batch = batch.astype(float)
            total += batch.T @ batch

    record("partial_fit in batches of 32×768", ours, "a float64 `total += B.T @ B`", bare)


def test_a_stack_of_large_matrices(record, size):
    rows, columns = size(1_024, 384)
    X = data.factors(6 * rows, columns).reshape(6, rows, columns)
    record(
        "batched_pca of 6×1,024×384, k=3",
        lambda: gpupca.batched_pca(X, 3, device="cpu"),
        "a loop over PCA",
        lambda: [gpupca.PCA(3, device="cpu").fit(matrix) for matrix in X],
    )


def test_a_small_tensor(record):
    X = data.factors(1_000, 384)
    model, rows = gpupca.PCA(32, device="cpu").fit(X), X[:32]
    tensor = pytest.importorskip("torch").from_numpy(rows)
    job = "transform of a 32×384 tensor"
    record(job, lambda: model.transform(tensor), "the rows in NumPy", lambda: model.transform(rows))


@pytest.mark.parametrize(("rows", "columns", "decay"), [(200_000, 200, 1.5), (20_000, 768, 2.5)])
def test_a_fit_that_needs_float64(record, size, rows, columns, decay):
    X = data.factors(*size(rows, columns), decay=decay, noise=1e-3)
    wide, model = X.astype(float), gpupca.PCA(device="cpu")
    job = f"all components of steep float32, {rows:,}×{columns}"
    record(job, lambda: model.fit(X), "the same data as float64", lambda: model.fit(wide))


def test_sparse_data_with_a_flat_tail(record, size, small):
    X = data.log_counts(*size(50_000, 2_000), 0.2 if small else 0.1)

    def fit(solver):
        return lambda: gpupca.PCA(50, device="cpu", svd_solver=solver).fit(X)

    job = "sparse 50,000×2,000 at 10%, k=50"
    record(job, fit("auto"), "the best named solver", fit("krylov"), fit("covariance_eigh"))


@pytest.mark.parametrize(
    ("rows", "columns", "kind"),
    [
        (1_000_000, 64, "float32"),
        (30_000, 784, "float32"),
        (1_000, 15_000, "masked int8"),
        (50_000, 200, "IncrementalPCA"),
    ],
)
def test_gaps(record, size, rows, columns, kind):
    X, gapped = data.with_gaps(kind, size(rows, columns))
    make = partial(getattr(gpupca, kind, gpupca.PCA), 10, device="cpu")
    record(
        f'missing="mean", {rows:,}×{columns:,} {kind}',
        lambda: make(missing="mean").fit(gapped).components_,
        "complete data",
        lambda: make().fit(X).components_,
    )


@pytest.mark.parametrize("method", ["fit", "transform"])
def test_channels_first(record, small, method):
    n_images = 2 if small else 256
    rows = data.factors(n_images * 14 * 14, 256)
    X = np.moveaxis(rows.reshape(n_images, 14, 14, 256), -1, 1).copy()
    shaped = getattr(gpupca.PCA(8, device="cpu", feature_axes=1).fit(X), method)
    flat = getattr(gpupca.PCA(8, device="cpu").fit(rows), method)
    job = f"{method} of 256×256×14×14, feature_axes=1"
    record(job, lambda: shaped(X), "the same rows in 2-D", lambda: flat(rows))
