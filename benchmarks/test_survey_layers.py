"""The survey's part on deep-learning features, each beside the plainest way to do without it."""

from functools import partial

import numpy as np
import pytest
import sklearn.decomposition
from sklearn.preprocessing import normalize

import gpupca

from . import data, real

#: The shape, and its feature axes.
LAYOUTS = {
    "tokens 96×256×384": ((96, 256, 384), (2,)),
    "tokens 4×32×384": ((4, 32, 384), (2,)),
    "channels 256×256×14×14": ((256, 256, 14, 14), (1,)),
    "channels 48×64×96×96": ((48, 64, 96, 96), (1,)),
    "images 20,000×24×24": ((20_000, 24, 24), (1, 2)),
    "images 300×3×96×96": ((300, 3, 96, 96), (1, 2, 3)),
    "bands 120×400×400": ((120, 400, 400), (0,)),
}


@pytest.fixture
def record(compare):
    return partial(compare, "Survey")


@pytest.mark.parametrize("method", ["fit", "transform"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_feature_axes(record, small, name, method):
    shape, axes = LAYOUTS[name]
    shape = tuple(min(length, 12) for length in shape) if small else shape
    last, features = range(-len(axes), 0), np.take(shape, axes)
    rows = data.factors(np.prod(shape) // features.prod(), features.prod())
    X = np.moveaxis(rows.reshape(*np.delete(shape, axes), *features), last, axes).copy()
    shaped = getattr(gpupca.PCA(8, device="cpu", feature_axes=axes).fit(X), method)
    peer = getattr(sklearn.decomposition.PCA(8).fit(rows), method)

    def by_hand():
        return peer(np.moveaxis(X, axes, last).reshape(rows.shape))

    job, ours = f"{method} {name}, feature_axes", partial(shaped, X)
    record(job, ours, "scikit-learn, reshaped by hand", by_hand, rounds=3)


@pytest.mark.parametrize("mean", [0, 1000])
@pytest.mark.parametrize(("rows", "count"), [(1, 32), (4_000, 8), (4_000, 64), (4_000, "zca")])
def test_the_layer(record, rows, count, mean):
    torch, X = pytest.importorskip("torch"), data.factors(4_000, 384) + np.float32(mean)
    model = gpupca.PCA(whiten="zca") if count == "zca" else gpupca.PCA(count, whiten=True)
    layer, x = model.fit(X).to_torch(), torch.from_numpy(X[:rows])
    linear = torch.nn.Linear(384, layer(x).shape[1])
    job = f"to_torch, {rows:,}×384 to {count}" + ", large mean" * bool(mean)
    with torch.no_grad():
        record(job, lambda: layer(x), "nn.Linear", lambda: linear(x))


@pytest.mark.parametrize("count", [8, 64])
@pytest.mark.parametrize("method", ["transform", "inverse_transform"])
def test_gradients(record, method, count):
    torch, X = pytest.importorskip("torch"), data.factors(4_000, 384)
    model = gpupca.PCA(count).fit(X)
    mean, axes = torch.tensor(model.mean_).float(), torch.tensor(model.components_)
    forward = method == "transform"
    x = torch.tensor(X if forward else model.transform(X), requires_grad=True)
    gradient = torch.ones(4_000, count if forward else 384)
    record(
        f"{method} and backward, 4,000×384, k={count}",
        lambda: torch.autograd.grad(getattr(model, method)(x), x, gradient),
        "the bare expression",
        lambda: torch.autograd.grad(
            (x - mean) @ axes.T if forward else x @ axes + mean, x, gradient
        ),
    )


@pytest.mark.parametrize(("rows", "columns", "count"), [(50_000, 384, None), (2_000, 6_000, 50)])
def test_zca(record, size, rows, columns, count):
    X = data.factors(*size(rows, columns))
    ours = gpupca.PCA(count, whiten="zca", device="cpu").fit(X)
    theirs = sklearn.decomposition.PCA(count, whiten=True).fit(X)
    record(
        f"ZCA of {rows:,}×{columns:,}, k={count or 'all'}",
        lambda: ours.transform(X),
        "scikit-learn's whitening, turned back",
        lambda: theirs.transform(X) @ theirs.components_,
    )


def test_truncate(record, size):
    X, counts = data.factors(*size(40_000, 512)), (2, 4, 8, 16, 32)

    def truncated():
        model = gpupca.PCA(counts[-1], device="cpu").fit(X)
        return [model.truncate(count) for count in counts]

    def refitted():
        return [sklearn.decomposition.PCA(count).fit(X) for count in counts]

    record(
        "five counts by truncate, 40,000×512", truncated, "five of scikit-learn's fits", refitted
    )


def test_a_padded_stack(record, small):
    X = data.factors(60 * (8 if small else 1_000), 24).reshape(-1, 60, 24)
    mask = np.arange(60) < np.random.default_rng(0).integers(30, 61, (len(X), 1))
    record(
        "batched_pca of 1,000×60×24 with a mask, all",
        lambda: gpupca.batched_pca(X, sample_weight=mask, device="cpu"),
        "a loop over scikit-learn",
        lambda: [sklearn.decomposition.PCA().fit(x[m]) for x, m in zip(X, mask, strict=True)],
    )


@pytest.mark.parametrize("count", [32, 64, 128])
def test_recall_of_a_cosine_search(report, small, count):
    X = data.factors(400, 130) if small else real.sentence_embeddings()
    queries, corpus = X[::8], np.delete(X, np.s_[::8], axis=0)

    def nearest(encode):
        return np.argsort(-normalize(encode(queries)) @ normalize(encode(corpus)).T)[:, :10]

    def recall(**options):
        found = nearest(gpupca.PCA(count, **options).fit(corpus).transform)
        return f"{(found[:, :, None] == nearest(np.asarray)[:, None, :]).any(axis=2).mean():.0%}"

    shares = {
        "uncentred": recall(center=False),
        "default": recall(),
        "whitened": recall(whiten=True),
    }
    report("Recall of the ten nearest", k=count, **shares)
