"""``python -m gpupca``: report the usable devices, fit a data set on each, and check each GPU."""

from time import perf_counter

import numpy as np
from sklearn.datasets import load_breast_cancer

from . import PCA, __version__
from ._backends import cuda, simd, threads
from ._backends.simd.processor import targets
from ._core.accuracy import PROMISE
from .analysis._model import component_names, variance_columns

#: The check's data has enough rows that every card multiplies them in float32.
CHECK_ROWS, CHECK_COLUMNS, CHECK_COMPONENTS = 1_500_000, 64, 8


def main() -> None:
    """Print the report, and exit with an error if a GPU's result is wrong."""
    obstacle = cuda.obstacle()
    gpus = {} if obstacle else dict(enumerate(cuda.cards()))
    print(f"gpupca {__version__}")
    print(f"cpu: usable, {threads.available()} thread(s)")
    if (simd_obstacle := simd.obstacle()) is None:
        print(f"simd: in use for long fits on the CPU, with {targets()[-1].name}")
    else:
        print(f"simd: not in use. {simd_obstacle}")
    if obstacle is not None:
        print(f"cuda: not usable. {obstacle}")
    for index, card in list(gpus.items()):
        if (obstacle := cuda.obstacle(index)) is None:
            print(f"cuda:{index}: usable, {card.name}")
        else:
            print(f"cuda:{index}: not usable. {obstacle}")
            del gpus[index]

    for device in ("cpu", *(f"cuda:{index}" for index in gpus)):
        print_example(device)
    if gpus and not check_gpus(list(gpus)):
        raise SystemExit("A GPU's result differs from the CPU's. Please report the text above.")


def print_example(device: str) -> None:
    """Fit the breast cancer data, and print its variances."""
    X = load_breast_cancer().data.astype("float32")
    pca = PCA(0.95, device=device, standardize=True).fit(X)
    print(f"\nBreast cancer data ({len(X)} x {X.shape[1]}, standardized) on {pca.device_}:")
    print("component  variance   share  cumulative")
    columns = variance_columns(pca)
    shown = (columns[name] for name in ("variance", "share", "cumulative"))
    for name, variance, share, total in zip(
        component_names(pca.n_components_), *shown, strict=True
    ):
        print(f"{name:>9}  {variance:8.3f}  {share:6.1%}  {total:10.1%}")


def check_gpus(indices: list[int]) -> bool:
    """Time one large fit on the CPU and on each GPU, and tell whether they all agree."""
    X = np.random.default_rng(0).standard_normal((CHECK_ROWS, CHECK_COLUMNS), "float32")
    X *= np.arange(1, CHECK_COLUMNS + 1, dtype="float32") ** -0.5
    X += 3 + X[:, :1] / 4  # A mean, and a factor that all columns share.

    def timed_fit(device: str) -> tuple[PCA, float]:
        start = perf_counter()
        pca = PCA(
            CHECK_COMPONENTS, device=device, svd_solver="covariance_eigh", progress=False
        ).fit(X)
        return pca, perf_counter() - start

    print(f"\nA fit of {CHECK_ROWS:,} x {CHECK_COLUMNS} float32 values in host memory:")
    expected, seconds = timed_fit("cpu")
    print(f"cpu: {1e3 * seconds:.0f} ms")
    # Each device's variances are within twice the promise for singular values.
    allowed, agreed = 4 * PROMISE["float32"].singular, True
    for index in indices:
        (_, first), (pca, seconds) = timed_fit(f"cuda:{index}"), timed_fit(f"cuda:{index}")
        difference = np.abs(pca.explained_variance_ / expected.explained_variance_ - 1).max()
        agreed = agreed and difference <= allowed
        print(
            f"{pca.device_}: {1e3 * seconds:.0f} ms ({1e3 * first:.0f} ms the first time), "
            f"{_products(pca, index)}. Its variances differ from the CPU's by {difference:.0e}: "
            f"{'right' if difference <= allowed else 'WRONG'}."
        )
    return agreed


def _products(pca: PCA, index: int) -> str:
    precision = pca.steps_[-1]["precision"]
    tensor_cores = precision == "float32" and cuda.card(index).has_tensor_cores
    return "on tensor cores" if tensor_cores else f"in plain {precision}"


if __name__ == "__main__":
    main()
