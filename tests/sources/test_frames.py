from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca

from ..optional import need
from ..reference import B, assert_accurate

COLUMNS = {"count": (B[:, 0] * 9).astype(int), "size": B[:, 1], "flag": B[:, 2] > 0}
MATRIX = np.column_stack(list(COLUMNS.values()))


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def frame(request):
    library = need(request.param)
    return library.table if request.param == "pyarrow" else library.DataFrame


def test_mixed_columns_and_their_names(frame):
    model = gpupca.PCA().fit(frame(COLUMNS))
    assert_accurate(model, MATRIX)
    assert list(model.feature_names_in_) == list(COLUMNS)
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame(dict(reversed(COLUMNS.items()))))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.transform(MATRIX)


@pytest.mark.parametrize("values", [[1, None, 3], [1.5, None, 3.0], [True, None, False]])
def test_a_null_is_located(frame, values):
    with pytest.raises(ValueError, match=r"NaN.*row 1, column 1"):
        gpupca.PCA().fit(frame({"a": [1, 2, 4], "b": values}))


@pytest.mark.parametrize("values", [["007", "1", "2"], np.arange(3).astype("datetime64[ms]")])
def test_text_and_dates_are_refused_by_name(frame, values):
    with pytest.raises(ValueError, match="Column 'zip' holds"):
        gpupca.PCA().fit(frame({"a": [1, 2, 4], "zip": values}))


def test_decimals_are_numbers(frame):
    table = frame({"a": [1, 2, 4], "b": [Decimal("1.5"), Decimal("0.5"), Decimal("7.0")]})
    assert_allclose(gpupca.PCA().fit(table).mean_, [7 / 3, 3])


@pytest.mark.parametrize("last", [[1.0], None])
def test_a_missing_or_short_vector_is_located(frame, last):
    with pytest.raises(ValueError, match="Row 2 holds"):
        gpupca.PCA().fit(frame({"embedding": [[1.0, 2.0], [3.0, 5.0], last]}))


@pytest.mark.parametrize(
    "dtypes",
    [
        {"count": "Int64", "size": "Float64", "flag": "boolean"},
        {"count": "category", "size": object, "flag": "Sparse[bool]"},
        {"count": "int64[pyarrow]", "size": "double[pyarrow]", "flag": "bool[pyarrow]"},
    ],
)
def test_pandas_extension_columns(dtypes):
    need("pyarrow")
    table = need("pandas").DataFrame(COLUMNS).astype(dtypes)
    assert_accurate(gpupca.PCA().fit(table), MATRIX)
    table.loc[7, "count"] = None
    with pytest.raises(ValueError, match=r"NaN.*row 7, column 0"):
        gpupca.PCA().fit(table)


def test_a_lazy_table_is_refused():
    with pytest.raises(TypeError, match="collect"):
        gpupca.PCA().fit(need("polars").LazyFrame(COLUMNS))


def test_frame_output_keeps_the_index(backend):
    table = need("pandas").DataFrame(COLUMNS, index=np.arange(200) + 7)
    model = backend.pca(2).set_output(transform="pandas")
    scores = model.fit_transform(table)
    assert list(scores.columns) == ["pca0", "pca1"]
    assert scores.index.equals(table.index)
    assert_allclose(model.fit_transform(backend.put(MATRIX)), scores, atol=1e-12)


def test_object_columns_of_mixed_numbers(small_blocks):
    pd = need("pandas")
    dummies = [pd.get_dummies(list("abab")), pd.get_dummies(list("bcc"))]
    table = pd.concat(dummies, ignore_index=True).fillna(0)
    table["d"] = pd.Series([Decimal("0.5"), 2, 1.5, True, np.float32(3), np.True_, 0], dtype=object)
    for given in (table, table[["a", "d"]], pd.concat([table] * 30, axis=1, ignore_index=True)):
        assert_accurate(gpupca.PCA(2).fit(given), given.to_numpy(float))
    table.loc[5, "d"] = pd.NA
    with pytest.raises(ValueError, match=r"NaN.*row 5, column 3"):
        gpupca.PCA().fit(table)


@pytest.mark.parametrize("value", ["007", 1j, np.timedelta64(1, "s"), np.datetime64("2020")])
def test_a_mixture_with_anything_else_is_refused(value):
    table = need("pandas").DataFrame({"a": [1, 2, 4], "b": np.array([True, 0, value], object)})
    with pytest.raises(ValueError, match="Column 'b' holds"):
        gpupca.PCA().fit(table)
