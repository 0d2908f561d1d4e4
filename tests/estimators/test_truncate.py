import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca

from ..reference import B, assert_accurate, decaying, normal, planted

KINDS = [gpupca.PCA, gpupca.IncrementalPCA]
CASES = {
    "tall": (decaying(200, 9), {}, None),
    "wide": (decaying(9, 40), {"whiten": "zca"}, None),
    "float32": (decaying(200, 9, "float32"), {"standardize": True, "whiten": True}, None),
    "weights": (decaying(8, 30), {"center": False, "ddof": 0}, np.arange(8) + 0.5),
    "shaped": (decaying(200, 9).reshape(10, 20, 3, 3), {"feature_axes": (2, 3)}, None),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("count", [0, 3, 6, 0.6])
@pytest.mark.parametrize("kind", KINDS)
def test_it_equals_a_fresh_fit(tmp_path, kind, count, case):
    X, options, weights = CASES[case]
    fresh, larger = (kind(k, **options).fit(X, sample_weight=weights) for k in (count, 7))
    larger.truncate(6).truncate(count).save(tmp_path / "model")
    tolerance = 2e-4 if X.dtype == np.float32 else 1e-9
    for model in (larger.truncate(count), gpupca.load(tmp_path / "model")):
        assert model.get_params() == fresh.get_params()
        assert vars(model).keys() == vars(fresh).keys()
        for name in [name for name in vars(fresh) if name.endswith("_") and name != "steps_"]:
            found, right = getattr(model, name), getattr(fresh, name)
            if right is None or isinstance(right, str):
                assert found == right
            else:
                assert_allclose(found, right, tolerance, tolerance, err_msg=name, strict=True)
        for method in ("transform", "reconstruction_error", "score_samples"):
            assert_allclose(
                getattr(model, method)(X), getattr(fresh, method)(X), tolerance, tolerance
            )
    assert larger.n_components_ == len(larger.components_) == 7


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_at_the_rank_no_noise_is_left(dtype):
    full = gpupca.PCA().fit((planted(100, 8, [5, 3, 1]) + 2).astype(dtype))
    assert full.truncate(3).noise_variance_ == 0 < full.truncate(2).noise_variance_
    assert full.truncate(1 - 1e-9).n_components_ == 3
    assert gpupca.PCA().fit(np.ones((5, 3), dtype)).truncate(0.5).n_components_ == 1


def test_a_faint_column_is_still_noise():
    X = normal(500, 3) * [1e6, 1, 1e-3]
    noise = gpupca.PCA().fit(X).truncate(2).noise_variance_
    assert noise == pytest.approx(gpupca.PCA(2).fit(X).noise_variance_, rel=1e-6)


def test_the_new_model_is_its_own_and_keeps_flipped_signs():
    full = gpupca.PCA(standardize=True).fit(B)
    full.components_[0] *= -1
    before, small = full.transform(B), full.truncate(2)
    assert_allclose(small.transform(B), before[:, :2])
    for name in ("components_", "mean_", "scale_"):
        getattr(small, name)[...] = 1
    assert_array_equal(full.transform(B), before)


def test_a_truncated_stream_takes_more_rows():
    first = gpupca.IncrementalPCA().partial_fit(B[:90])
    assert_accurate(first.truncate(2).partial_fit(B[90:]), B)
    assert_accurate(first.partial_fit(B[90:100]), B[:100])


def test_what_the_model_does_not_hold_is_refused():
    model = gpupca.PCA(2).fit(B)
    for wanted, message in [(3, "Pass 2 or fewer"), (0.999, "which is 0.9"), ("mle", "neither")]:
        with pytest.raises(ValueError, match=message):
            model.truncate(wanted)
    model.components_ = model.components_[:1]
    with pytest.raises(ValueError, match="Truncate the model as it was fitted"):
        model.truncate(1)
