"""Column labels that are not feature names."""

import numpy as np
import pytest

import gpupca
from gpupca._sources import open_source
from gpupca._sources.checks import check_labels

from ..optional import need
from ..reference import B, assert_accurate

DAYS = np.arange(3).astype("datetime64[D]").astype("datetime64[ns]")


def data_array(labels):
    return need("xarray").DataArray(B, dims=("time", "band"), coords={"band": labels})


def frame(labels):
    return need("pandas").DataFrame(B, columns=labels)


def lazy(labels):
    need("dask.array")
    return data_array(labels).chunk(time=50)


@pytest.mark.parametrize("labels", [[4, 2, 9], [0.5, 1.5, 2.5], DAYS, np.array([4, 2, 9], object)])
@pytest.mark.parametrize("hold", [data_array, lazy, frame])
def test_numbers_and_dates_are_kept(hold, labels):
    source = open_source(hold(labels))
    assert source.names is None
    assert source.labels.dtype != object
    assert np.array_equal(source.labels, labels)


def test_other_labels_become_strings():
    index = need("pandas").MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)])
    assert open_source(frame(index)).labels.tolist() == ["('a', 1)", "('a', 2)", "('b', 1)"]
    cube = need("xarray").DataArray(B[:, None], dims=list("tyx"), coords={"y": [7], "x": [1, 2, 3]})
    assert open_source(cube.stack(cell=("y", "x"))).labels[0] == "(7, 1)"
    assert open_source(data_array(np.array(list("abc"), object))).labels.dtype == "U1"


def test_names_and_bare_dimensions_give_no_labels():
    for X in (B, frame(list("abc")), need("xarray").DataArray(B)):
        assert open_source(X).labels is None


@pytest.mark.parametrize(
    ("expected", "found", "message"),
    [
        ([0, 1, 2], [0, 2, 1], "label 2 at column 1, where earlier data had 1"),
        ([0, 1, 2], [2.0, 1.0, 0.0], "column 0"),
        ([0.1, 0.2, np.nan], np.float32([0.2, 0.1, np.nan]), "label 0.2 at column 0"),
        (DAYS, DAYS[::-1].astype("datetime64[s]"), "1970-01-03"),
        (list("abc"), list("abd"), "label 'd' at column 2, where earlier data had 'c'"),
        (np.array(list("abc"), object), list("cba"), "label 'c' at column 0"),
    ],
)
def test_conflicting_labels_are_refused(expected, found, message):
    with pytest.raises(ValueError, match=f"^Y has .*{message}"):
        check_labels(np.asarray(expected), np.asarray(found), "Y")


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        (None, np.arange(3)),
        (np.arange(3), None),
        (np.arange(3), np.arange(1, 4)),
        (np.array([1, np.nan, 2]), np.array([1, np.nan, 2])),
        (DAYS, DAYS + np.timedelta64(1, "D")),
        (DAYS, np.arange(3)),
        (np.array(list("abc")), np.arange(3)),
    ],
)
def test_labels_that_show_no_conflict_are_matched_by_position(expected, found):
    fitted, given = (B if labels is None else data_array(labels) for labels in (expected, found))
    scores = gpupca.PCA().fit(fitted).transform(given)
    np.testing.assert_allclose(scores, gpupca.PCA().fit_transform(B), atol=1e-12)


@pytest.mark.parametrize("blocks", [list, iter])
@pytest.mark.parametrize("hold", [data_array, frame])
def test_blocks_follow_the_labels_of_the_first(blocks, hold):
    first, turned = hold([0, 1, 2]), hold([2, 1, 0])
    assert open_source(blocks([first, hold([1, 2, 3])])).labels.tolist() == [0, 1, 2]
    assert_accurate(gpupca.PCA().fit(blocks([first, hold([1, 2, 3])])), np.r_[B, B])
    for given in ([first, B, turned], [B, first, turned]):
        with pytest.raises(ValueError, match="Block 2 of X has the label 2 at column 0"):
            gpupca.PCA().fit(blocks(given))
    mended = turned[[0, 1, 2]] if hold is frame else turned.sel({turned.dims[1]: [0, 1, 2]})
    assert_accurate(gpupca.PCA().fit(blocks([first, mended])), np.r_[B, B[:, ::-1]])


def test_a_coordinate_is_compared_with_the_names_of_a_table():
    with pytest.raises(ValueError, match="Block 1 of X has the label 'c'"):
        gpupca.PCA().fit([frame(list("abc")), data_array(list("cba"))])
