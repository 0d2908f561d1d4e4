"""Every method, input and option beside scikit-learn's nearest equivalent, worst ratio first."""

import os
import pickle
import subprocess
import sys
import threading
import time
from functools import cache

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from sklearn.datasets import load_digits
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpupca
from tests.memory import peak_bytes

from . import data
from .timing import describe_steps, duration

DATA = {
    "3,000×45": lambda: data.factors(3_000, 45),
    "150,000×90": lambda: data.factors(150_000, 90),
    "900,000×7": lambda: data.factors(900_000, 7),
    "24,000×600": lambda: data.factors(24_000, 600),
    "2,600×1,700": lambda: data.factors(2_600, 1_700),
    "350×18,000": lambda: data.factors(350, 18_000),
    "700×450": lambda: data.factors(700, 450),
    "flat 60,000×200": lambda: data.factors(60_000, 200, decay=0),
    "flat 5,000×2,200": lambda: data.factors(5_000, 2_200, rank=1, noise=9),
    "steep 60,000×200": lambda: data.factors(60_000, 200, decay=2.5, noise=1e-6),
    "steep 4,000×1,300": lambda: data.factors(4_000, 1_300, decay=2.5, noise=1e-6),
    "rank 6 60,000×200": lambda: data.factors(60_000, 200, rank=6, noise=0),
    "rank 6 float64 60,000×200": lambda: data.factors(60_000, 200, "float64", rank=6, noise=0),
    "digits": lambda: load_digits().data,
    "patches 80,000×144": lambda: patches(12, 80_000),
}


def patches(side, count):
    image = pytest.importorskip("skimage.data").camera().astype("float32") / 255
    return extract_patches_2d(image, (side, side), max_patches=count, random_state=0).reshape(
        count, -1
    )


def memory_map(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


KINDS = {
    "C": lambda X, _: X,
    "Fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: X.repeat(2, axis=1)[:, ::2],
    "float64": lambda X, _: X.astype(float),
    "uint8": lambda X, _: (X * 8 + 128).clip(0, 255).astype("uint8"),
    "float16": lambda X, _: X.astype("float16"),
    "pandas": lambda X, _: pytest.importorskip("pandas").DataFrame(X).add_prefix("x"),
    "polars": lambda X, _: pytest.importorskip("polars").DataFrame(X),
    "PyTorch": lambda X, _: pytest.importorskip("torch").from_numpy(X),
    "sparse": lambda X, _: scipy.sparse.csr_array(
        X * (np.abs(X - X.mean(axis=0)) > 2 * X.std(axis=0))
    ),
    "memory map": memory_map,
}
METHODS = ["fit", "fit_transform", "transform", "inverse_transform", "score_samples"]
METHODS += ["reconstruction_error", "partial_fit"]
OPTIONS = ["standardize", "whiten", "weights", "fraction", "mle", "all"]
PLAIN = ["3,000×45", "150,000×90", "24,000×600", "350×18,000"]

CASES = [
    (name, "C", method, "") for name in DATA for method in METHODS[: 7 if name in PLAIN else 3]
]
CASES += [("900,000×7", "C", method, "") for method in METHODS[3:]]
CASES += [
    (name, kind, method, "")
    for name in PLAIN
    for kind in list(KINDS)[1:]
    for method in ("fit", "transform")
]
CASES += [("150,000×90", kind, method, "") for kind in list(KINDS)[1:] for method in METHODS[4:]]
CASES += [(name, "C", "fit_transform", option) for name in PLAIN for option in OPTIONS[:3]]
CASES += [(name, "C", "fit", option) for name in DATA for option in ("fraction", "all")]
CASES += [(name, "C", "fit", "mle") for name in ("3,000×45", "150,000×90", "digits")]


@cache
def load(name):
    return DATA[name]()


def calls(X, method, option, kind):
    """Return gpupca's call, and scikit-learn's."""
    count = {"fraction": 0.9, "mle": "mle", "all": None}.get(option, min(12, X.shape[1] - 2))
    if method == "partial_fit":
        batch = X[:20_000] if X.shape[0] > X.shape[1] else X[:, :900]
        dense = (lambda: batch.toarray()) if kind == "sparse" else (lambda: batch)
        return (
            lambda: gpupca.IncrementalPCA(count, device="cpu").partial_fit(batch).components_,
            lambda: sklearn.decomposition.IncrementalPCA(count).partial_fit(dense()),
        )
    ours = gpupca.PCA(
        count, device="cpu", whiten=option == "whiten", standardize=option == "standardize"
    )
    theirs = sklearn.decomposition.PCA(count, whiten=option == "whiten")
    if option == "standardize":
        theirs = make_pipeline(StandardScaler(), theirs)
    if option == "weights":  # It has none, so its nearest is to repeat the rows.
        weights = np.arange(len(X)) % 3
        return (
            lambda: ours.fit_transform(X, sample_weight=weights),
            lambda: theirs.fit(X.repeat(weights, axis=0)).transform(X),
        )
    if not method.startswith("fit"):
        ours.fit(X), theirs.fit(X)
    given = ours.transform(X) if method == "inverse_transform" else X

    def residuals(X):
        X = X.toarray() if kind == "sparse" else np.asarray(X)
        return ((X - theirs.inverse_transform(theirs.transform(X))) ** 2).sum(axis=1)

    peer = residuals if method == "reconstruction_error" else getattr(theirs, method)
    if (kind, method) == ("sparse", "score_samples"):
        peer = lambda X: theirs.score_samples(X.toarray())  # noqa: E731
    if method == "score_samples" and X.shape[1] > 5000:  # It inverts a matrix of that order.
        peer = residuals
    return lambda: getattr(ours, method)(given), lambda: peer(given)


@pytest.fixture
def record(race, report, small):
    def add(job, ours, theirs, note=""):
        mine, others = race(ours, {"peer": theirs}, rounds=1 if small else 3)
        peer = others["peer"]
        ratio = np.inf if peer.failure else peer.seconds / mine.seconds
        times = {
            "gpupca": duration(mine.seconds),
            "scikit_learn": peer.failure or duration(peer.seconds),
        }
        report("Survey", order=min(ratio, 1e9), job=job, **times, ratio=f"{ratio:.2f}x", note=note)

    return add


@pytest.mark.parametrize(("name", "kind", "method", "option"), CASES)
def test_method(record, small, tmp_path, name, kind, method, option):
    if small and name != "3,000×45":
        pytest.skip("not small")
    ours, theirs = calls(KINDS[kind](load(name), tmp_path), method, option, kind)
    job = ", ".join(filter(None, [f"{method} {name}", kind * (kind != "C"), option]))
    record(job, ours, theirs, describe_steps(ours()) if method == "fit" else "")


@pytest.mark.parametrize("shape", [(60, 500, 40), (5_000, 12, 3), (300, 15, 400), (4, 3_000, 300)])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_stack(record, small, shape, dtype):
    X = (
        np.abs(data.factors(shape[0] * shape[1], shape[2]) * 5)
        .astype(dtype)
        .reshape(shape)[: 2 if small else None]
    )
    record(
        "batched_pca and transform {}×{}×{}, ".format(*shape) + dtype,
        lambda: gpupca.batched_pca(X, 2, device="cpu").transform(X),
        lambda: [sklearn.decomposition.PCA(2).fit_transform(matrix) for matrix in X],
    )


@pytest.mark.parametrize("name", ["3,000×45", "350×18,000"])
def test_save_and_load(record, tmp_path, name):
    ours, theirs = gpupca.PCA().fit(load(name)), sklearn.decomposition.PCA().fit(load(name))

    def through_pickle():
        with (tmp_path / "b").open("wb") as file:
            pickle.dump(theirs, file)
            file.flush()
            os.fsync(file.fileno())
        return pickle.loads((tmp_path / "b").read_bytes())

    record(
        f"save and load {name}, all",
        lambda: (ours.save(tmp_path / "a"), gpupca.load(tmp_path / "a")),
        through_pickle,
        "against a synced pickle",
    )


@pytest.mark.parametrize("method", ["fit", "transform", "score_samples"])
@pytest.mark.parametrize("kind", ["C", "pandas", "sparse"])
def test_ten_times_the_rows(race, report, size, kind, method):
    X = data.factors(*size(1_500_000, 90))
    short, long = (KINDS[kind](rows, None) for rows in (X[: len(X) // 10], X))
    call = getattr(gpupca.PCA(12, device="cpu").fit(short), method)
    mine, others = race(lambda: call(long), {"short": lambda: call(short)})
    report(
        "At ten times the rows",
        job=f"{method} 150,000×90, {kind}",
        time=f"{mine.seconds / others['short'].seconds:.1f}x",
        memory=f"{peak_bytes(call, long) / peak_bytes(call, short):.1f}x",
    )


def test_import(report, small):
    script = "import time, sklearn.base; t = time.time(); import gpupca; print(time.time() - t)"
    runs = [
        float(subprocess.check_output([sys.executable, "-c", script]))
        for _ in range(1 if small else 5)
    ]
    report("Latency", event="import gpupca, after sklearn.base", time=duration(np.median(runs)))


def test_refusal(report):
    X, start = np.broadcast_to(np.float32(1), (10**6, 10**6)), time.perf_counter()
    with pytest.raises(MemoryError):
        gpupca.PCA(device="cpu").fit(X)
    report(
        "Latency", event="refusing an impossible fit", time=duration(time.perf_counter() - start)
    )


@pytest.mark.parametrize(("columns", "count"), [(64, 8), (2_000, None), (4_000, 20)])
def test_interrupt(report, small, interrupt, columns, count):
    X = np.broadcast_to(data.factors(1, columns), (10**10 // columns, columns))
    delay, sent = 0.05 if small else 1.5, []
    threading.Timer(
        delay,
        lambda: (
            sent.append(time.perf_counter()),
            interrupt(),
        ),
    ).start()
    with pytest.raises(KeyboardInterrupt):
        gpupca.PCA(count, device="cpu").fit(X)
    report(
        "Latency",
        event=f"Ctrl-C in a fit of {columns:,} columns",
        time=duration(time.perf_counter() - sent[0]),
    )
