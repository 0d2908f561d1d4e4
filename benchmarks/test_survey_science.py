"""The survey's part on gaps, column weights and AnnData."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import sklearn.decomposition
import sklearn.impute
from sklearn.pipeline import make_pipeline

import gpupca

from . import data
from .data import hidden, with_gaps
from .timing import duration, ratio

PCA = partial(gpupca.PCA, device="cpu")


@pytest.fixture
def record(compare):
    return partial(compare, "Survey")


@pytest.mark.parametrize(
    ("rows", "columns", "kind"),
    [
        (500, 20, "float64"),
        (1_000_000, 64, "float32"),
        (30_000, 784, "float32"),
        (800, 15_000, "float32"),
        (30_000, 2_000, "sparse"),
        (1_000, 15_000, "masked int8"),
        (50_000, 200, "IncrementalPCA"),
    ],
)
def test_mean(record, size, rows, columns, kind):
    _, gapped = with_gaps(kind, size(rows, columns))
    name = kind if kind == "IncrementalPCA" else "PCA"
    make = partial(getattr(gpupca, name), 10, device="cpu")
    peer = make_pipeline(sklearn.impute.SimpleImputer(), getattr(sklearn.decomposition, name)(10))

    def ours():
        return make(missing="mean").fit(gapped).components_

    def theirs():
        return peer.fit(gapped.astype("f4").filled(np.nan) if np.ma.isMA(gapped) else gapped)

    job = f'fit {rows:,}×{columns:,} {kind}, missing="mean"'
    record(job, ours, "SimpleImputer and scikit-learn", theirs, rounds=3)


@pytest.mark.parametrize("method", ["transform", "impute"])
@pytest.mark.parametrize(("rows", "columns"), [(500, 20), (100_000, 200), (800, 15_000)])
def test_filling(record, size, rows, columns, method):
    _, X = with_gaps("float32", size(rows, columns))
    ours = PCA(10, missing="mean").fit(X)
    theirs = make_pipeline(sklearn.impute.SimpleImputer(), sklearn.decomposition.PCA(10)).fit(X)
    peer = theirs[0].transform if method == "impute" else theirs.transform
    job = f'{method} {rows:,}×{columns:,}, missing="mean"'
    record(job, lambda: getattr(ours, method)(X), "SimpleImputer and scikit-learn", lambda: peer(X))


@pytest.mark.parametrize("rank", [10, 200])
def test_iterative(race, report, size, rank):
    peer = pytest.importorskip("statsmodels.multivariate.pca").PCA
    X = data.factors(*size(20_000, 200), "float64", rank=rank)
    gaps = hidden(X.shape, 0.1)
    gapped, model = np.where(gaps, np.nan, X), PCA(10, missing="iterative", standardize=True)
    mine, others = race(
        lambda: model.fit(gapped),
        {"peer": lambda: peer(gapped, 10, missing="fill-em", method="eig")},
    )
    theirs = others["peer"]
    errors = [np.std((x - X)[gaps]) for x in (model.impute(gapped), theirs.result.projection)]
    report(
        "Iterative PCA of 20,000×200, 10% missing, k=10",
        factors=rank,
        gpupca=duration(mine.seconds),
        rounds=model.n_rounds_,
        statsmodels=duration(theirs.seconds),
        speed=ratio(theirs.seconds, mine.seconds),
        error=f"{errors[0]:.5f}",
        its_error=f"{errors[1]:.5f}",
    )


@pytest.mark.parametrize("kind", ["weights", "dense mask", "sparse mask"])
def test_feature_weight(record, size, kind):
    X = (
        data.log_counts(*size(30_000, 12_000), 0.05)
        if "sparse" in kind
        else data.factors(*size(20_000, 2_000))
    )
    weights = (
        np.linspace(0.1, 1, X.shape[1]) if kind == "weights" else np.arange(X.shape[1]) % 6 == 0
    )

    def by_hand():
        return X * np.sqrt(weights, dtype="f4") if kind == "weights" else X[:, weights]

    record(
        f"fit {X.shape[0]:,}×{X.shape[1]:,}, feature_weight as {kind}",
        lambda: PCA(20, feature_weight=weights).fit(X),
        "scikit-learn on a copy",
        lambda: sklearn.decomposition.PCA(20).fit(by_hand()),
    )


PEAK = """import anndata, gpupca, sys
gpupca.PCA(50, device="cpu").fit(anndata.read_h5ad(sys.argv[1], backed="r"))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_backed_file(race, report, size, small, tmp_path):
    anndata, path = pytest.importorskip("anndata"), tmp_path / "cells.h5ad"
    scanpy = None if small else pytest.importorskip("scanpy")
    cells = anndata.AnnData(data.log_counts(*size(200_000, 2_000), 0.1))
    cells.write_h5ad(path)
    peak = 0 if small else int(subprocess.check_output([sys.executable, "-c", PEAK, path]))
    backed = anndata.read_h5ad(path, backed="r")
    peers = {"in memory": lambda: PCA(50).fit_transform(cells)}
    peers |= {} if scanpy is None else {"scanpy": lambda: scanpy.pp.pca(cells, 50)}
    mine, others = race(lambda: PCA(50).fit_transform(backed), peers)
    report(
        "A backed .h5ad of 200,000×2,000 at 10%, k=50, with the scores",
        gpupca=duration(mine.seconds),
        whole_process=f"{peak / 1024:.0f} MB",
        **{name: duration(entry.seconds) for name, entry in others.items()},
    )
