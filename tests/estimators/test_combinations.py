"""Every option beside every other, on each way to a model, against the same steps done by hand."""

import pickle
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytest
import scipy.sparse
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca import analysis

from ..generated import seeded
from ..optional import need
from ..reference import assert_spectrum, reference


@dataclass
class Case:
    """A matrix, and the options to fit it with. With feature axes, a row is a (2, p / 2) grid."""

    rows: np.ndarray
    weights: np.ndarray | None
    count: int
    options: dict

    def shaped(self, rows):
        axes = self.options["feature_axes"]
        if axes is None:
            return rows
        return np.moveaxis(rows.reshape(len(rows), 2, -1), (1, 2), axes).copy()

    def flat(self, result):
        """Return the rows of a result that has the features' shape, or the scores'."""
        axes = self.options["feature_axes"]
        if axes is None:
            return result
        if result.ndim == 2:
            return np.moveaxis(result, min(axes), 1)
        return np.moveaxis(result, axes, (1, 2)).reshape(-1, self.rows.shape[1])

    def batches(self):
        for part in np.array_split(np.arange(len(self.rows)), 3):
            yield self.shaped(self.rows[part]), None if self.weights is None else self.weights[part]

    @property
    def column_weights(self):
        given = self.options["feature_weight"]
        weights = np.ones(self.rows.shape[1]) if given is None else given
        return weights * ~np.isnan(self.rows).all(axis=0)

    @property
    def live(self):
        return self.column_weights > 0

    @property
    def has_value(self):
        return ~np.isnan(self.rows[:, self.live]).all(axis=1)

    @property
    def row_weights(self):
        return self.has_value * (1.0 if self.weights is None else self.weights)

    @cached_property
    def filled(self):
        """The live columns, with their weighted means in their gaps."""
        rows = np.ma.masked_invalid(self.rows[:, self.live].astype(float))
        means = np.ma.average(rows, axis=0, weights=self.row_weights)
        return np.where(rows.mask, means.data, rows.data)

    @cached_property
    def by_hand(self):
        """The reference for the filled and weighted columns, and what each is divided by."""
        options = {name: self.options[name] for name in ("center", "ddof")}
        ref = reference(self.filled, weights=self.row_weights, **options)
        scale = 1 / np.sqrt(self.column_weights[self.live])
        if standardize := self.options["standardize"]:
            squares = (reference(self.filled, weights=self.row_weights).Z ** 2).sum(axis=0)
            divisor = ref.divisor if standardize == "correlation" else self.row_weights.sum()
            scale *= np.sqrt(squares / divisor)
        return replace(ref, Z=ref.Z / scale, singular=np.linalg.svdvals(ref.Z / scale)), scale

    def assert_close(self, found, right):
        loose = 2e-3 if self.rows.dtype == np.float32 else 1e-7
        assert_allclose(found, right, rtol=0, atol=loose * np.nanmax(np.abs(right)))


@st.composite
def cases(draw, missing=("error", "mean")):
    n_rows, n_columns = draw(st.sampled_from([(60, 8), (700, 24), (45, 300)]))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    factors = rng.standard_normal((n_rows, 4)) * [8, 5, 3, 2] @ rng.standard_normal((4, n_columns))
    rows = factors + rng.standard_normal(factors.shape) + rng.normal(0, 9, n_columns)
    rows *= 10 ** rng.uniform(0, draw(st.integers(0, 1)), n_columns)
    options = {
        "center": draw(st.booleans()),
        "ddof": draw(st.sampled_from([1, 0])),
        "feature_axes": draw(st.sampled_from([None, (1, 2), (2, 0)])),
        "feature_weight": rng.uniform(0.2, 3, n_columns) if draw(st.booleans()) else None,
        "missing": draw(st.sampled_from(missing)),
        "standardize": draw(st.sampled_from([False, True, "correlation"])),
        "whiten": draw(st.sampled_from([False, True, "zca"])),
        "whiten_eps": draw(st.sampled_from([0, 0.3])),
    }
    if options["feature_weight"] is not None and draw(st.booleans()):
        options["feature_weight"][1], rows[::3, 1] = 0, np.nan
    if options["missing"] != "error":
        rows[rng.random(rows.shape) < draw(st.sampled_from([0.08, 0]))] = np.nan
        rows[: draw(st.integers(0, 1))] = np.nan
        rows[:, : draw(st.integers(0, 1))] = np.nan
    weights = rng.integers(0, 5, n_rows) / draw(st.sampled_from([1, 70]))
    rows = rows.astype(draw(st.sampled_from(["f8", "f4"])))
    return Case(rows, weights if draw(st.booleans()) else None, draw(st.integers(1, 3)), options)


def assert_right(model, case, call=lambda method, X: method(X), *, one_pass=False):
    """Compare the spectrum with the promise, and each method with its formula."""
    (ref, scale), live, options = case.by_hand, case.live, case.options
    axes, variances = model.components_[:, live].astype(float), ref.variances[: case.count]
    assert not model.components_[:, ~live].any()
    assert_spectrum(model.singular_values_, axes, ref, case.rows.dtype.name, one_pass=one_pass)
    case.assert_close(model.explained_variance_, variances)
    case.assert_close(model.feature_variance_[live], (ref.Z**2).sum(axis=0) / ref.divisor)

    Z = np.where(case.has_value[:, None], (case.filled - ref.mean) / scale, np.nan)
    scores, X = Z @ axes.T, case.shaped(case.rows)
    output = scores / np.sqrt(variances + options["whiten_eps"]) if options["whiten"] else scores
    output = output @ model.components_ if options["whiten"] == "zca" else output
    found = call(model.transform, X)
    case.assert_close(case.flat(found), output)
    rebuilt = case.flat(call(model.inverse_transform, found))[:, live]
    case.assert_close(rebuilt, scores @ axes * scale + ref.mean)
    residuals = ((Z - scores @ axes) ** 2).sum(axis=1)
    case.assert_close(call(model.reconstruction_error, X), residuals)

    noise, n_left = float(model.noise_variance_), live.sum() - case.count
    distances = scores**2 @ (1 / variances) + residuals / noise
    constant = np.log(2 * np.pi * variances).sum() + n_left * np.log(2 * np.pi * noise)
    case.assert_close(call(model.score_samples, X), -(distances + constant) / 2)
    if options["missing"] == "mean":
        imputed = case.flat(call(model.impute, X))[case.has_value][:, live]
        case.assert_close(imputed, case.filled[case.has_value])


@settings(seeded, max_examples=seeded.max_examples // 4)
@given(cases())
def test_on_every_back_end(backend, solver, case):
    X, options = case.shaped(case.rows), case.options | {"svd_solver": solver}
    model = backend.fit(X, case.count, sample_weight=case.weights, **options)
    assert_right(model, case, backend.call)


def from_blocks(case, wrap=list):
    blocks = wrap(X for X, _ in case.batches())
    return gpupca.PCA(case.count, **case.options).fit(blocks, sample_weight=case.weights)


def from_batches(case):
    model = gpupca.IncrementalPCA(case.count, **case.options)
    for X, weights in case.batches():
        model = pickle.loads(pickle.dumps(model.partial_fit(X, sample_weight=weights)))
    return model


def from_shards(case):
    model = gpupca.IncrementalPCA(case.count, **case.options)
    for X, weights in case.batches():
        model.merge(gpupca.IncrementalPCA(**case.options).fit(X, sample_weight=weights))
    return model


def from_container(case, wrap):
    X = wrap(case.shaped(case.rows))
    return gpupca.PCA(case.count, **case.options).fit(X, sample_weight=case.weights)


def as_sparse(X):
    assume(X.ndim == 2)
    return scipy.sparse.csr_array(X)


WAYS = {
    "blocks": from_blocks,
    "stream": lambda case: from_blocks(case, iter),
    "batches": from_batches,
    "shards": from_shards,
    "truncated": lambda case: from_blocks(replace(case, count=5)).truncate(case.count),
    "sparse": lambda case: from_container(case, as_sparse),
    "masked": lambda case: from_container(case, np.ma.masked_invalid),
    "Dask": lambda case: from_container(case, lambda X: need("dask.array").from_array(X, 200)),
}


@seeded
@given(cases())
@pytest.mark.parametrize("way", WAYS)
def test_by_every_way_and_through_a_file(tmp_path, way, case):
    WAYS[way](case).save(tmp_path / "model.npz")
    one_pass = way in ("stream", "batches", "shards")
    assert_right(gpupca.load(tmp_path / "model.npz"), case, one_pass=one_pass)


@seeded
@given(cases(missing=["error"]))
def test_the_exports_transform_alike(case):
    torch, model, rows = need("torch"), from_blocks(case), np.nan_to_num(case.rows)
    X, layer, peer = case.shaped(rows), model.to_torch(), model.to_sklearn()
    scores = model.transform(X)
    rebuilt = model.inverse_transform(scores)
    case.assert_close(layer(torch.from_numpy(X)).numpy(), scores)
    case.assert_close(layer.inverse(torch.tensor(scores)).numpy(), rebuilt)
    case.assert_close(peer.transform(rows), case.flat(scores))
    case.assert_close(peer.inverse_transform(case.flat(scores)), case.flat(rebuilt))


@seeded
@given(cases())
def test_the_tables_describe_the_decomposed_columns(case):
    need("pandas")
    model, (ref, scale) = from_blocks(case), case.by_hand
    axes = model.components_[:, case.live].T.astype(float)
    scores = ref.Z @ axes
    cosines = (ref.Z / np.linalg.norm(ref.Z, axis=0)).T @ (scores / np.linalg.norm(scores, axis=0))
    case.assert_close(analysis.features(model)["correlation"].to_numpy()[case.live], cosines)
    t2 = ((case.filled - ref.mean) / scale @ axes) ** 2 @ (1 / ref.variances[: case.count])
    found = analysis.outliers(model, case.shaped(case.rows))["T2"].to_numpy()
    case.assert_close(found, np.where(case.has_value, t2, np.nan))


@seeded
@given(cases(missing=["iterative"]))
def test_an_iterative_fit_is_that_of_its_own_imputations(case):
    # It converges slowly below the data's rank, to which a mean that stays in adds one.
    case = replace(case, count=4 if case.options["center"] else 5)
    model = from_blocks(case)
    imputed = case.flat(model.impute(case.shaped(case.rows)))
    observed = ~np.isnan(case.rows)
    assert_array_equal(imputed[observed], case.rows[observed])
    complete = replace(case, rows=imputed, options=case.options | {"missing": "mean"})
    assert_allclose(model.explained_variance_, complete.by_hand[0].variances[: case.count], 5e-3)
