"""Other implementations. Each call returns its variances."""

import time
import timeit
from importlib.util import find_spec

import numpy as np
import scipy.sparse
import sklearn.decomposition
import sklearn.utils.extmath


def scikit_learn(X, count, solver="auto"):
    return lambda: sklearn.decomposition.PCA(count, svd_solver=solver).fit(X).explained_variance_


def lowrank(X, count, extra=0, iterations=2, project=False):
    """`torch.pca_lowrank` of a tensor, or of an array that is sent to the GPU on each call."""
    import torch

    def call():
        rows = X if isinstance(X, torch.Tensor) else torch.from_numpy(X).to(torch_device())
        left, singular, _ = torch.pca_lowrank(rows, min(count + extra, *X.shape), niter=iterations)
        if project:
            (left[:, :count] * singular[:count]).cpu()
        return (singular[:count] ** 2 / (len(X) - 1)).cpu().numpy()

    return call


def torch_device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def lowrank_peers(X, count, error_of, limit=np.inf, **options):
    """`torch.pca_lowrank` at its default, and at the cheapest tried setting that reaches 1e-4.

    The search ends once a setting takes over `limit` seconds.
    """
    peers = {"torch.pca_lowrank": lowrank(X, count, **options)}
    settings = [
        (extra, n) for extra in (10, count + 10, 3 * count + 10) for n in (2, 3, 4, 6, 8, 12)
    ]
    # Each vector costs less than each pass.
    for extra, n in sorted(settings, key=lambda pair: (count + pair[0] + 30) * (pair[1] + 1))[::2]:
        call, start = lowrank(X, count, extra, n, **options), time.perf_counter()
        if error_of(call()) <= 1e-4:
            return peers | {f"torch.pca_lowrank(q={count + extra}, niter={n})": call}
        if time.perf_counter() - start > limit:
            break
    return peers


def cpu_peers(X, count, error_of):
    peers = {"scikit-learn": scikit_learn(X, count)}
    dense, whole = not scipy.sparse.issparse(X), isinstance(count, int)
    # The peers that form a p x p matrix take minutes, or run out of memory, past this.
    narrow = X.shape[1] <= 6000
    if narrow:
        peers["scikit-learn covariance_eigh"] = scikit_learn(X, count, "covariance_eigh")
    if dense and whole:
        peers["scikit-learn arpack"] = scikit_learn(X, count, "arpack")
    if dense and narrow and find_spec("sklearnex"):
        # Its 2026.2 imports this function, which scikit-learn 1.10 has dropped.
        vars(sklearn.utils.extmath).setdefault("stable_cumsum", np.cumsum)
        from sklearnex.decomposition import PCA

        peers["scikit-learn-intelex"] = lambda: PCA(count).fit(X).explained_variance_
    if dense and whole and min(X.shape) <= 4000 and find_spec("faiss"):
        peers["faiss"] = lambda: _faiss(X, count)
    if dense and whole and find_spec("torch"):
        import torch

        limit = 3 * timeit.timeit(peers["scikit-learn"], number=1) + 0.5
        peers |= lowrank_peers(torch.from_numpy(X), count, error_of, limit)
    return peers


def _faiss(X, count):
    import faiss

    model, rows = faiss.PCAMatrix(X.shape[1], count), len(X)
    model.max_points_per_d = rows  # It would otherwise fit a sample.
    model.train(np.ascontiguousarray(X, "float32"))
    return faiss.vector_to_array(model.eigenvalues)[:count] / (rows - 1)
