"""The reference PCA, and the accuracy promise as an assertion. Nothing here uses gpupca's code."""

from dataclasses import dataclass

import numpy as np

# rtol, a, r, b
BOUNDS = {"float32": (5e-5, 1.2e-6, 1e-3, 1.2e-5), "float64": (5e-10, 1e-12, 1e-7, 1e-12)}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


B = normal(200, 3) * [3, 2, 1]


def planted(rows, columns, singular, seed=0):
    """Centred data with these singular values."""
    left = normal(rows, len(singular), seed=seed)
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(normal(columns, len(singular), seed=seed + 1))[0]
    return (left * singular) @ right.T


def decaying(rows, columns, dtype="float64", seed=0):
    """Variances that fall as 1/i, in a random basis, with column means."""
    singular = 10 * np.sqrt(rows / np.arange(1, min(rows - 1, columns) + 1))
    return (planted(rows, columns, singular, seed) + 3 * normal(columns, seed=seed)).astype(dtype)


@dataclass
class Reference:
    Z: np.ndarray
    mean: np.ndarray
    singular: np.ndarray
    divisor: float

    @property
    def variances(self):
        return self.singular**2 / self.divisor


def reference(X, *, center=True, standardize=False, ddof=1, weights=None):
    """A float64 SVD of the stored values, centred, weighted and scaled in extended precision."""
    X = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
    last_digit = 2.0**-23 if X.dtype.name in ("float16", "float32") else 2.0**-51
    X = X.astype(np.longdouble)
    w = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    X, w = X[w > 0], w[w > 0].astype(np.longdouble)
    total = w.sum()
    centred = X - X[0]
    offset = w @ centred / total
    centred -= offset
    Z = centred if center else X
    if standardize:
        deviation = np.sqrt(w @ centred**2 / total)
        # A column is constant when it varies by no more than its last digit.
        constant = deviation <= last_digit * np.abs(X[0] + offset)
        Z = Z / np.where(constant, np.inf if center else 1, deviation)
    Z = (Z * np.sqrt(w)[:, None]).astype(float)
    divisor = total * (1 - ddof / max(total, total**2 / (w @ w)))
    mean = ((X[0] + offset) * center).astype(float)
    return Reference(Z, mean, np.linalg.svd(Z, compute_uv=False), float(divisor))


def assert_accurate(model, X, weights=None, *, one_pass=False):
    """Assert the promise of docs/accuracy.md for a model fitted on X."""
    options = {name: getattr(model, name) for name in ("center", "standardize", "ddof")}
    ref = reference(X, weights=weights, **options)
    dtype = "float32" if X.dtype.name in ("float16", "float32") else "float64"
    assert model.components_.dtype == dtype
    assert_spectrum(model.singular_values_, model.components_, ref, dtype, one_pass=one_pass)
    eps, top = np.finfo(dtype).eps, ref.singular[0]
    singular = model.singular_values_.astype(float)
    underflow = np.finfo(model.explained_variance_.dtype).tiny
    np.testing.assert_allclose(
        model.explained_variance_, singular**2 / ref.divisor, rtol=8 * eps, atol=underflow
    )
    np.testing.assert_allclose(
        model.explained_variance_ratio_,
        (singular / (np.linalg.norm(ref.singular) or 1)) ** 2,
        rtol=2 * BOUNDS[dtype][0],
        atol=1e-37,
    )
    assert model.noise_variance_ >= 0
    assert model.mean_.dtype == np.float64
    spread = top / np.sqrt(ref.divisor) * (1 if model.scale_ is None else model.scale_)
    assert (np.abs(model.mean_ - ref.mean) <= 1e-15 * np.abs(ref.mean) + 100 * eps * spread).all()


def assert_spectrum(singular, axes, ref, dtype, *, one_pass=False):
    rtol, a, r, b = BOUNDS[dtype]
    count, top = len(axes), ref.singular[0] or 1.0
    s, axes = np.asarray(singular, float) / top, np.asarray(axes, float)
    right, Z = ref.singular[:count] / top, ref.Z / top
    within = np.abs(s - right) <= rtol * right + a
    if one_pass:
        within |= np.abs(s**2 - right**2) <= 100 * np.finfo(float).eps
    assert within.all(), f"singular values {s[~within]} should be {right[~within]}"
    residuals = np.linalg.norm((axes @ Z.T) @ Z - s[:, None] ** 2 * axes, axis=1)
    assert (residuals <= r * s**2 + b).all(), f"axis residuals {residuals}"
    assert (np.diff(s) <= 0).all()
    error = np.abs(axes @ axes.T - np.eye(count)).max(initial=0)
    assert error <= (1e-6 if dtype == "float32" else 1e-12), f"axes are {error} from orthonormal"
    for axis in axes:
        assert axis[np.abs(axis) >= 0.999 * np.abs(axis).max()][0] > 0
