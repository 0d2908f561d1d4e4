"""``python -m gpupca``: report the usable devices, and fit a small data set on each."""

from sklearn.datasets import load_breast_cancer

from . import PCA, __version__
from ._backends import cuda, threads


def main() -> None:
    """Print the report."""
    devices = {"cpu": f"{threads.available()} thread(s)"}
    obstacle = cuda.obstacle()
    if obstacle is None:
        devices |= {f"cuda:{index}": name for index, name in enumerate(cuda.device_names())}
    print(f"gpupca {__version__}")
    for device, description in devices.items():
        print(f"{device}: usable, {description}")
    if obstacle is not None:
        print(f"cuda: not usable. {obstacle}\n      {cuda.INSTALL}")

    X = load_breast_cancer().data.astype("float32")
    for device in devices:
        pca = PCA(0.95, device=device, standardize=True).fit(X)
        print(f"\nBreast cancer data ({len(X)} x {X.shape[1]}, standardized) on {pca.device_}:")
        print("component  variance   share  cumulative")
        shares = pca.explained_variance_ratio_
        table = zip(pca.explained_variance_, shares, shares.cumsum(), strict=True)
        for index, (variance, share, total) in enumerate(table, 1):
            print(f"{f'PC{index}':>9}  {variance:8.3f}  {share:6.1%}  {total:10.1%}")


if __name__ == "__main__":
    main()
