"""Other ways to fit on a GPU. Each call returns its variances."""

from functools import partial
from importlib.util import find_spec

import sklearn
import sklearn.decomposition

from gpupca._arrays.interchange import to_host

from . import peers

#: On more values than this, the CPU would take most of the benchmark's time.
MOST_FOR_THE_CPU = 2e8


def floats(cupy, X):
    """Return the rows on the GPU. Narrow dtypes become float32, as their users would make them."""
    rows = cupy.asarray(X)
    return rows if rows.itemsize >= 4 else rows.astype("float32")


def count_of(values, count):
    """Return the number of components for a count, a share of the variance, or None."""
    if isinstance(count, float):
        return int((values[::-1].cumsum() < count * values.sum()).sum()) + 1
    return count or len(values)


def cuml_algorithm(cupy, X, count, project=False):
    """The steps of cuML's `PCA.fit`, in CuPy."""
    rows = cupy.array(floats(cupy, X), order="F")
    if not cupy.isfinite(rows.sum()):
        raise ValueError("not finite")
    mean = rows.mean(axis=0)
    rows -= mean
    values, vectors = cupy.linalg.eigh(rows.T @ rows / (len(X) - 1))
    count = count_of(values, count)
    if project:
        (rows @ vectors[:, -count:]).get()
    rows += mean
    return values[::-1][:count].get()


def plain_cupy(cupy, X, count, project=False):
    """What a user would write: subtract the mean, multiply on the shorter side, and call `eigh`."""
    rows = floats(cupy, X)
    rows = rows - rows.mean(axis=0)
    tall = rows.shape[0] >= rows.shape[1]
    values, vectors = cupy.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    count = count_of(values, count)
    axes = vectors[:, -count:] if tall else rows.T @ (vectors[:, -count:] / values[-count:] ** 0.5)
    (rows @ axes if project else axes).get()
    return values[::-1][:count].get() / (len(X) - 1)


def estimator(make, X, project):
    def call():
        model = make()
        to_host(model.fit_transform(X)) if project else model.fit(X)
        return to_host(model.explained_variance_)

    return call


def gpu_peers(cupy, given, count, error_of, project=False):
    """Return the peers by name. If they `project`, `given` is on the host, as their scores are."""
    narrow, whole = given.shape[1] <= 25_000, isinstance(count, int)
    found = {"plain CuPy": lambda: plain_cupy(cupy, given, count, project)}
    if given.dtype != "float64":
        found["plain CuPy in float64"] = lambda: plain_cupy(
            cupy, cupy.asarray(given).astype(float), count, project
        )
    if narrow and find_spec("cuml"):
        import cuml

        found["cuML"] = estimator(lambda: cuml.PCA(n_components=count), given, project)
    if narrow:
        found["cuML's algorithm in CuPy"] = lambda: cuml_algorithm(cupy, given, count, project)

    def through_array_api(solver):
        make = partial(
            sklearn.decomposition.PCA, count, svd_solver=solver, power_iteration_normalizer="QR"
        )
        with sklearn.config_context(array_api_dispatch=True):
            return estimator(make, floats(cupy, given), project)()

    for solver in ["randomized"] * whole + ["covariance_eigh"] * narrow:
        found[f"scikit-learn {solver} on CuPy"] = partial(through_array_api, solver)
    if whole and find_spec("torch"):
        import torch

        rows = given if project else floats(cupy, given)
        if not project:
            on_gpu = peers.torch_device() == "cuda"
            rows = torch.from_dlpack(rows) if on_gpu else torch.from_numpy(rows.get())
        found |= peers.lowrank_peers(rows, count, error_of, limit=0.5, project=project)
    if given.size <= MOST_FOR_THE_CPU:
        make = partial(sklearn.decomposition.PCA, count)
        found["scikit-learn on the CPU"] = estimator(make, to_host(given), project)
    return found
