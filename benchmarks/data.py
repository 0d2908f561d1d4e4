"""Benchmark data, and a float64 reference to measure errors against."""

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from tests.reference import BOUNDS


def factors(
    rows, columns, dtype="float32", *, decay=0.5, noise=0.3, rank=256, seed=0, out=None, xp=np
):
    """Random orthogonal factors with deviations 10 / i**decay, plus noise and means near ±3."""
    rng = xp.random.default_rng(seed)
    rank = min(rank, columns)
    axes = xp.linalg.qr(rng.standard_normal((columns, rank)))[0].T
    axes = (axes * (10 / xp.arange(1, rank + 1) ** decay)[:, None]).astype(dtype)
    mean = (3 * rng.standard_normal(columns)).astype(dtype)
    X = xp.empty((rows, columns), dtype) if out is None else out
    for part in parts(rows, columns):
        count = part.stop - part.start
        block = rng.standard_normal((count, rank), dtype) @ axes + mean
        X[part] = block + noise * rng.standard_normal((count, columns), dtype)
    return X


def log_counts(rows, columns, density, dtype="float32", clusters=24, seed=0):
    """Sparse log(1 + count), as for single cells: each cluster raises or lowers some genes."""
    rng = np.random.default_rng(seed)
    changed = rng.random((clusters, columns)) < 0.1
    rates = rng.lognormal(0, 1, columns) * np.exp(changed * rng.normal(0, 1.2, changed.shape))
    level = 1.0
    for _ in range(30):
        level *= density / np.mean(-np.expm1(-level * rates))
    blocks = []
    for part in parts(rows, columns):
        counts = rng.poisson(level * rates[rng.integers(clusters, size=part.stop - part.start)])
        blocks.append(scipy.sparse.csr_array(counts).astype(dtype).log1p())
    return scipy.sparse.vstack(blocks, format="csr")


def parts(rows, columns):
    size = max(2**22 // columns, 1)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def reference_variances(X, count):
    """The leading variances in float64. On these mild spectra, squaring costs nothing."""
    rows, columns = X.shape
    if scipy.sparse.issparse(X):
        X = X.astype(float)
        mean = X.mean(axis=0)
        product = lambda v: X.T @ (X @ v) - rows * mean * (mean @ v)  # noqa: E731
        operator = scipy.sparse.linalg.LinearOperator((columns, columns), product, dtype=float)
        values = scipy.sparse.linalg.eigsh(operator, count, return_eigenvectors=False)
    else:
        mean, order = X.mean(axis=0, dtype=float), min(rows, columns)
        if rows >= columns:
            blocks = (X[part] - mean for part in parts(rows, columns // 4 + 1))
        else:
            blocks = ((X[:, part] - mean[part]).T for part in parts(columns, rows // 4 + 1))
        matrix = sum(block.T @ block for block in blocks)
        if order > 2500 and count < order // 20:
            values = scipy.sparse.linalg.eigsh(matrix, count, return_eigenvectors=False)
        else:
            values = scipy.linalg.eigvalsh(matrix)
    return np.sort(values)[::-1][:count] / (rows - 1)


def variance_error(found, right):
    """The worst relative error of the returned variances."""
    found = np.asarray(found, float)
    return float(np.abs(found / right[..., : found.shape[-1]] - 1).max())


def assert_variances(found, right):
    """Assert docs/accuracy.md's bound on the singular values, given the reference variances."""
    rtol, floor = BOUNDS[found.dtype.name][:2]
    singular = np.sqrt(np.maximum(right[..., : found.shape[-1]], 0))
    errors = np.abs(np.sqrt(found.astype(float)) - singular)
    assert (errors <= rtol * singular + floor * singular[..., :1]).all()


def assert_promise(model, X, right):
    """Assert that bound, and the one on the axes."""
    assert_variances(model.explained_variance_, right)
    r, b = BOUNDS[model.components_.dtype.name][2:]
    variances, axes = model.explained_variance_.astype(float), model.components_.T.astype(float)
    cuts = parts(*X.shape)
    mean = sum(X[part].astype(float).sum(axis=0) for part in cuts) / X.shape[0]
    product = 0
    for part in cuts:
        block = X[part].astype(float)
        scores = block @ axes - mean @ axes
        product += block.T @ scores - np.outer(mean, scores.sum(axis=0))
    residuals = np.linalg.norm(product / (X.shape[0] - 1) - axes * variances, axis=0)
    assert (residuals <= r * variances + b * variances[0]).all()


def genotypes(rows, columns, populations=5, seed=0):
    """int8 counts of 0, 1 or 2 alleles, whose frequencies differ a little between populations."""
    rng = np.random.default_rng(seed)
    frequencies = rng.uniform(0.05, 0.5, columns) + rng.normal(0, 0.04, (populations, columns))
    return rng.binomial(2, frequencies.clip(0, 1)[rng.integers(populations, size=rows)]).astype(
        "i1"
    )


def hidden(shape, share):
    return np.random.default_rng(1).random(shape, "float32") < share


def with_gaps(kind, shape):
    """Return complete data, and the same less a tenth of its values, or 2% of genotypes."""
    if kind == "sparse":
        X = log_counts(*shape, 0.07)
        gapped = X.copy()
        gapped.data[hidden(X.nnz, 0.1)] = np.nan
        return X, gapped
    if kind == "masked int8":
        X = genotypes(*shape)
        return X, np.ma.array(X, mask=hidden(shape, 0.02))
    X = factors(*shape, "float64" if kind == "float64" else "float32")
    return X, np.where(hidden(shape, 0.1), np.nan, X)
