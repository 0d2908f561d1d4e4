"""Real data on the CPU, beside scikit-learn and, for a count of components, every other peer."""

from functools import cache

import pytest

import gpupca

from . import data, peers, real
from .timing import describe_steps, duration, ratio, standings

INTEGERS = {
    "photo patches": (lambda: real.colour_patches(12, 24_000), 64),
    "Fashion-MNIST": (real.fashion_mnist, 50),
    "large photo patches": (lambda: real.colour_patches(96, 800), 20),
    "simulated genotypes": (lambda: data.genotypes(1_500, 30_000), 10),
    "Fashion-MNIST's silhouettes": (lambda: real.fashion_mnist() > 40, 50),
}


@cache
def load(name, stride):
    X = real.FLOAT32[name]()[::stride]
    return X, data.reference_variances(X, min(X.shape)).clip(0)


@pytest.fixture
def record(race, report, without_simd):
    def add(table, name, X, count, right):
        model = gpupca.PCA(count, device="cpu").fit(X)
        data.assert_promise(model, X, right)

        def error_of(found):
            return data.variance_error(found, right)

        others = {"scikit-learn": peers.scikit_learn(X, count)}
        if against_all := X.dtype.kind == "f" and isinstance(count, int):
            others = peers.cpu_peers(X, count, error_of)
        others["plain"] = without_simd(lambda: gpupca.PCA(count, device="cpu").fit(X))
        if X.dtype.kind == "f":
            others["in float64"] = lambda: peers.scikit_learn(X.astype(float), count)()
        mine, others = race(lambda: model.fit(X), others, hurried=["scikit-learn"])
        plain, default = others.pop("plain"), others["scikit-learn"]
        report(
            table,
            data=f"{name}, {len(X):,}×{X.shape[1]:,} {X.dtype}",
            k=count,
            gpupca=duration(mine.seconds),
            rested=ratio(default.seconds, mine.seconds),
            back_to_back=ratio(default.hurried_seconds, mine.hurried_seconds),
            without_simd=ratio(default.seconds, plain.seconds),
            against_float64=ratio(others.get("in float64", default).seconds, mine.seconds),
            fastest_accurate_peer=standings(mine, others, error_of)[1] if against_all else "",
            steps=describe_steps(model),
        )

    return add


@pytest.mark.parametrize("wanted", ["p/40", "p/6", 0.99, None])
@pytest.mark.parametrize("name", real.FLOAT32)
def test_float32(record, small, name, wanted):
    if small and (name, wanted) != ("photo patches", "p/6"):
        pytest.skip("not small")
    X, right = load(name, 20 if small else 1)
    count = X.shape[1] // int(wanted[2:]) if isinstance(wanted, str) else wanted
    record("Real data", name, X, count, right)


@pytest.mark.parametrize("name", INTEGERS)
def test_integers(record, small, name):
    if small and name != "photo patches":
        pytest.skip("not small")
    make, count = INTEGERS[name]
    X = make()[:: 20 if small else 1]
    record("8-bit data", name, X, count, data.reference_variances(X, count))
