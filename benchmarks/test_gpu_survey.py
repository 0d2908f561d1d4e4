"""Methods, options and containers on a GPU, beside the lines of CuPy that a user would write."""

from functools import partial

import numpy as np
import pytest

import gpupca

from .gpu_peers import plain_cupy
from .timing import duration, ratio

COUNT = 24
PCA = partial(gpupca.PCA, COUNT, device="cuda")
SHAPES = [(6_000, 70), (900_000, 200), (150_000, 1_500)]


@pytest.fixture(params=SHAPES, ids=str)
def X(request, device_factors, size, small):
    if small and request.param != SHAPES[0]:
        pytest.skip("not small")
    return device_factors(*size(*request.param))


@pytest.fixture
def record(X, wait, race, report, small):
    def add(job, ours, theirs):
        mine, others = race(ours, {"": theirs}, wait=wait, pause=0, rounds=1 if small else 3)
        assert not others[""].failure
        report(
            "GPU survey",
            order=others[""].seconds / mine.seconds,
            job=job,
            shape="{:,}×{:,}".format(*X.shape),
            gpupca=duration(mine.seconds),
            plain_CuPy=ratio(others[""].seconds, mine.seconds),
        )

    return add


FORMS = {
    "float32": lambda cupy, X: X,
    "Fortran order": lambda cupy, X: cupy.asfortranarray(X),
    "float16": lambda cupy, X: X.astype("float16"),
    "float64": lambda cupy, X: X.astype(float),
    "NumPy": lambda cupy, X: X.get(),
}


@pytest.mark.parametrize("form", FORMS)
def test_form(cupy, record, X, form):
    given = FORMS[form](cupy, X)
    record(f"fit, {form}", lambda: PCA().fit(given), lambda: plain_cupy(cupy, given, COUNT))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensor(cupy, request, record, X, dtype):
    torch = pytest.importorskip("torch")
    if request.config.cuda != "gpu":
        pytest.skip("needs a real GPU")
    tensor = torch.from_dlpack(X).to(getattr(torch, dtype))
    record(
        f"fit, PyTorch {dtype}",
        lambda: PCA().fit(tensor),
        lambda: plain_cupy(cupy, cupy.from_dlpack(tensor.float()), COUNT),
    )


def test_sparse(cupy, record, X):
    from cupyx.scipy.sparse import csr_matrix

    matrix = csr_matrix(X * (abs(X - X.mean(axis=0)) > 2 * X.std(axis=0)))
    record("fit, CSR", lambda: PCA().fit(matrix), lambda: plain_cupy(cupy, matrix.toarray(), COUNT))


def test_standardize(cupy, record, X):
    record(
        "fit, standardize",
        lambda: PCA(standardize=True).fit(X),
        lambda: plain_cupy(cupy, X / X.std(axis=0), COUNT),
    )


def test_weights(cupy, record, X):
    weights = np.linspace(0.5, 2, len(X))

    def by_hand():
        own = cupy.asarray(weights, "float32")
        rows = (X - own @ X / own.sum()) * cupy.sqrt(own)[:, None]
        return cupy.linalg.eigh(rows.T @ rows)[1][:, -COUNT:].get()

    record("fit, sample_weight", lambda: PCA().fit(X, sample_weight=weights), by_hand)


def test_gaps(cupy, record, X):
    X[::7, ::5] = np.nan
    record(
        'fit, missing="mean"',
        lambda: PCA(missing="mean").fit(X),
        lambda: plain_cupy(cupy, cupy.where(cupy.isnan(X), cupy.nanmean(X, axis=0), X), COUNT),
    )


def test_partial_fit(cupy, record, X):
    batches = cupy.split(X, 10)

    def ours():
        model = gpupca.IncrementalPCA(COUNT, device="cuda")
        for batch in batches:
            model.partial_fit(batch)
        return model.components_

    def by_hand():
        sums = scatter = 0
        for batch in batches:
            rows = batch.astype(float)
            sums, scatter = sums + rows.sum(axis=0), scatter + rows.T @ rows
        return cupy.linalg.eigh(scatter - sums[:, None] * sums / len(X))[1][:, -COUNT:].get()

    record("ten partial_fit, beside float64 sums", ours, by_hand)


@pytest.mark.parametrize("method", ["transform", "inverse_transform", "reconstruction_error"])
def test_method(cupy, record, X, method):
    model = PCA().fit(X)
    mean, axes = cupy.asarray(model.mean_, "float32"), cupy.asarray(model.components_)
    given = model.transform(X) if method == "inverse_transform" else X

    def errors():
        rows = X - mean
        return ((rows - rows @ axes.T @ axes) ** 2).sum(axis=1)

    by_hand = {
        "transform": lambda: (X - mean) @ axes.T,
        "inverse_transform": lambda: given @ axes + mean,
        "reconstruction_error": errors,
    }
    record(method, partial(getattr(model, method), given), by_hand[method])
