"""The plots hold the model's numbers, and their labels can be read."""

import importlib
import sys
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from gpupca import PCA, IncrementalPCA
from tests.optional import need

plt = need("matplotlib.pyplot")
Text = need("matplotlib.text").Text
pd = need("pandas")
plot = importlib.import_module("gpupca.plot")

X = np.random.default_rng(0).standard_normal((60, 6)) * [1, 6, 2, 5, 3, 4]
CLASSES = np.arange(60) % 3
PLOTS = {
    "scree": lambda model, X, **options: plot.scree(model, threshold=0.9, **options),
    "scores": plot.scores,
    "biplot": plot.biplot,
    "components": lambda model, X, **options: plot.components(model, **options),
    "images": lambda model, X: plot.images(model, (X.shape[1] // 3, 3)),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def model():
    return PCA().fit(X)


@pytest.fixture(scope="module", params=[(3, 2), (3000, 300)], ids=["narrow", "wide"])
def named(request):
    """A model and its frame, whose long names would fail to parse as mathematics."""
    width, count = request.param
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((320, 2)) @ rng.standard_normal((2, width))
    names = [f"_$a__b$ with a name far too long for any figure {i}" for i in range(width)]
    frame = pd.DataFrame(rows + rng.standard_normal(rows.shape), columns=names)
    return PCA(count).fit(frame), frame


def words(texts):
    return [text.get_text() for text in texts]


def drawn(ax, scores):
    """Check that the markers are exactly these scores, and return their colours in row order."""
    points, colors = ax.collections[0].get_offsets(), ax.collections[0].get_facecolors()
    order = np.argsort(points[:, 0])[np.argsort(np.argsort(scores[:, 0]))]
    assert len(points) == len(scores)
    assert_allclose(points[order], scores, atol=1e-9)
    return colors[order, :3]


def legend(ax):
    box = ax.get_legend()
    shades = [mark.get_color()[:3] for mark in box.legend_handles]
    return dict(zip(words(box.get_texts()), shades, strict=True))


def assert_legible(figure, monkeypatch):
    """Check that every text that is rendered lies inside the figure and clear of the others."""
    figure.canvas.draw()
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            boxes[text] = Text.get_window_extent(text, renderer)  # Without any leader line.

    monkeypatch.setattr(Text, "draw", record)
    figure.set_layout_engine("none")
    figure.canvas.draw()
    assert boxes
    for text, box in boxes.items():
        assert figure.bbox.padded(1).count_contains(box.corners()) == 4, text
    for (first, one), (second, other) in combinations(boxes.items(), 2):
        assert not one.overlaps(other), (first, second)


@pytest.mark.parametrize("name", PLOTS)
def test_labels_are_neither_clipped_nor_overlapping(name, named, monkeypatch):
    assert_legible(PLOTS[name](*named).figure, monkeypatch)


@pytest.mark.parametrize("kind", ["classes", "values"])
def test_a_crowded_biplot_is_legible(named, kind, monkeypatch):
    labels = [f"_$c__{i % 40}$ and a long description of it" for i in range(319)]
    color = [None, *(labels if kind == "classes" else np.linspace(0, 1, 319))]
    ax = plot.biplot(*named, pd.Series(color, name="$x__y$"), max_features=40)
    assert len(set(words(ax.texts))) == min(40, named[1].shape[1])
    assert_legible(ax.figure, monkeypatch)


def test_a_heat_map_of_everything_labels_the_right_columns(named, monkeypatch):
    ax = plot.components(named[0], max_components=300, max_features=3000)
    assert_array_equal(ax.images[0].get_array(), named[0].components_)
    assert [int(label.split()[-1]) for label in words(ax.get_xticklabels())] == [*ax.get_xticks()]
    n_components, n_features = named[0].components_.shape
    assert len(ax.get_xticks()) >= min(n_features, 20)
    assert len(ax.get_yticks()) >= min(n_components, 10)
    numbers = [label.split()[0] for label in words(ax.get_yticklabels())]
    assert numbers == [f"PC{row + 1}" for row in ax.get_yticks()]
    assert_legible(ax.figure, monkeypatch)


@pytest.mark.parametrize("name", ["scree", "scores", "biplot", "components"])
def test_a_given_panel_is_used_and_nothing_else_changes(name, model, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    figure = plt.figure(figsize=(7, 4))
    ax = figure.subfigures(1, 2)[0].subplots()
    before = {**plt.rcParams}
    kept = model.components_.copy()
    assert PLOTS[name](model, X, ax=ax) is ax
    assert ax.has_data()
    assert plt.get_fignums() == [figure.number]
    assert_array_equal(figure.get_size_inches(), (7, 4))
    assert {**plt.rcParams} == before
    assert_array_equal(model.components_, kept)


@pytest.mark.parametrize("name", PLOTS)
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_constant_data_draws_without_warnings(name, monkeypatch):
    rows = np.ones((5, 6))
    assert_legible(PLOTS[name](PCA().fit(rows), rows).figure, monkeypatch)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_sliced_components_take_effect(estimator):
    model = estimator().fit(X)
    model.components_ = -model.components_[:3]
    assert len(plot.scree(model).patches) == len(plot.images(model, (2, 3)).axes) == 3
    assert_array_equal(plot.components(model).images[0].get_array(), model.components_)
    drawn(plot.biplot(model, X), (X - X.mean(axis=0)) @ model.components_[:2].T)


def test_scree_draws_the_shares_and_marks_the_count_that_a_fit_would_keep(model):
    ax = plot.scree(model, threshold=0.9)
    assert_allclose([bar.get_height() for bar in ax.patches], model.explained_variance_ratio_)
    assert_allclose(ax.lines[0].get_ydata(), model.explained_variance_ratio_.cumsum())
    n_kept = PCA(0.9).fit(X).n_components_
    assert f"90% at PC{n_kept}" in words(ax.get_legend().get_texts())
    assert_allclose([bar.get_center()[0] for bar in ax.patches], np.arange(1, 7))
    assert_allclose(ax.lines[1].get_ydata(), 0.9)
    share_kept = model.explained_variance_ratio_[:n_kept].sum()
    assert_allclose(ax.collections[0].get_segments(), [[(n_kept, 0), (n_kept, share_kept)]])


def test_scree_says_when_the_threshold_is_out_of_reach():
    ax = plot.scree(PCA(1).fit(X), threshold=0.999)
    assert "99.9% not reached" in words(ax.get_legend().get_texts())
    assert not ax.collections  # No component is marked.


def test_scores_draws_the_chosen_plane(model):
    ax = plot.scores(model, X, pcs=(4, 2))
    drawn(ax, model.transform(X)[:, [3, 1]])
    assert ax.get_xlabel() == f"PC4 ({100 * model.explained_variance_ratio_[3]:.1f}%)"
    assert ax.get_ylabel().startswith("PC2 (")
    assert ax.get_legend() is None


CONTAINERS = {
    "list": lambda a: a.tolist(),
    "pandas": lambda a: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
    "polars": lambda a: need("polars").DataFrame(a) if a.ndim == 2 else need("polars").Series(a),
    "torch": lambda a: need("torch").tensor(a, dtype=need("torch").float64, requires_grad=True),
    "dask": lambda a: need("dask.array").from_array(a, chunks=25),
}


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_scores_takes_every_container(container, output, model):
    rows, color = CONTAINERS[container](X), CONTAINERS[container](CLASSES)
    ax = plot.scores(PCA().set_output(transform=output).fit(rows), rows, color)
    assert_allclose(drawn(ax, model.transform(X)[:, :2]), [legend(ax)[str(c)] for c in CLASSES])
    assert ax.get_legend().get_title().get_text() == ""


@pytest.mark.parametrize(
    ("make", "labels"),
    [
        (lambda: ["_b", "$a$", None], ["_b", "$a$", "missing"]),
        (lambda: [True, False, True], ["True", "False", "True"]),
        (lambda: [10, 2, np.nan], ["10", "2", "missing"]),
        (lambda: [None, None, None], ["missing"] * 3),
        (lambda: np.array([1, "a", np.nan], object), ["1", "a", "missing"]),
        (lambda: np.ma.masked_equal([1, 2, 3], 3), ["1", "2", "missing"]),
        (lambda: pd.Series([True, None, False], dtype="boolean"), ["True", "missing", "False"]),
        (lambda: pd.Series(["a", None, "b"], dtype="string"), ["a", "missing", "b"]),
        (lambda: pd.Categorical([0.5, 1.5, None]), ["0.5", "1.5", "missing"]),
        (lambda: need("polars").Series(["a", None, "b"]), ["a", "missing", "b"]),
    ],
)
def test_each_class_has_its_own_colour_in_the_legend(make, labels, model):
    ax = plot.scores(model, X[:3], make())
    shades = legend(ax)
    assert set(shades) == set(labels)
    assert len({tuple(shade) for shade in shades.values()}) == len(shades)
    assert_allclose(drawn(ax, model.transform(X[:3])[:, :2]), [shades[label] for label in labels])


def test_the_smallest_of_many_classes_share_one_entry(model):
    ax = plot.scores(model, X, [f"c{i:02}" for i in range(30)] + ["z"] * 30)
    shades = legend(ax)
    named_small = [f"c{i:02}" for i in range(17)]
    assert list(shades) == [*named_small, "z", "13 more"]
    assert len({tuple(shade) for shade in shades.values()}) == len(shades)
    entries = named_small + ["13 more"] * 13 + ["z"] * 30
    assert_allclose(drawn(ax, model.transform(X)[:, :2]), [shades[entry] for entry in entries])


@pytest.mark.parametrize("values", [np.linspace(-1, 1, 4), np.arange(30), np.linspace(2, 3, 500)])
def test_values_get_a_colour_bar_and_missing_ones_stay(values, model):
    rows = np.random.default_rng(0).standard_normal((len(values) + 1, 6))
    ax = plot.scores(model, rows, pd.Series([*values, None], name="age"))
    colors, bar = drawn(ax, model.transform(rows)[:, :2]), ax.figure.axes[1]
    assert (bar.get_ylabel(), bar.get_ylim()) == ("age", (values[0], values[-1]))
    assert_allclose(colors[:-1], plt.get_cmap()(np.linspace(0, 1, len(values)))[:, :3], atol=0.02)
    assert_allclose(colors[-1], legend(ax)["missing"])


def test_a_million_points_become_an_image_that_hides_no_class():
    rows = np.random.default_rng(0).standard_normal((1_000_000, 2))
    # All three classes fill the same cloud, and the rare one comes first.
    color = np.repeat([0, 1, 2], [100, 499_950, 499_950])
    model = PCA().fit(rows)
    ax = plot.scores(model, rows, color)
    pixels, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    x, y = model.transform(rows).T
    assert_allclose([left, right, bottom, top], [x.min(), x.max(), y.min(), y.max()])
    # The farthest points are clear of the frame.
    assert ax.viewLim.count_contains([(left, bottom), (right, top)]) == 2
    counts = np.histogram2d(y, x, len(pixels))[0]
    assert_array_equal(pixels[..., 3] > 0, counts > 0)
    assert pixels[..., 3].argmax() == counts.argmax()
    rare, second, third = ((pixels[..., :3] == c).all(axis=2).sum() for c in legend(ax).values())
    assert rare > 90
    assert second == pytest.approx(third, rel=0.05)


def test_biplot_draws_the_longest_loadings_to_one_scale(model):
    ax = plot.biplot(model, X, pcs=(1, 3), max_features=3)
    loadings = model.loadings_[:, [0, 2]]
    longest = np.sort(np.argsort(np.linalg.norm(loadings, axis=1))[-3:])
    tips = np.column_stack([ax.collections[1].U, ax.collections[1].V])
    assert_allclose(tips / np.abs(tips).max(), loadings[longest] / np.abs(loadings).max())
    labelled = {text.get_text(): text.xy for text in ax.texts}
    assert labelled == {f"x{i}": tuple(tip) for i, tip in zip(longest, tips, strict=True)}
    assert ax.viewLim.count_contains(tips) == 3
    cloud_reach = np.abs(model.transform(X)[:, [0, 2]]).max(axis=0)
    assert (np.abs(tips) / cloud_reach).max() == pytest.approx(0.8)


def test_components_keeps_the_heaviest_features_on_a_scale_centred_on_zero(model):
    ax = plot.components(model, max_components=2, max_features=2)
    assert words(ax.get_xticklabels()) == ["x1", "x3"]
    assert "2 of 6" in ax.get_xlabel()
    assert_array_equal(ax.images[0].get_array(), model.components_[:2, [1, 3]])
    limit = np.abs(model.components_[:2]).max()
    assert ax.images[0].get_clim() == (-limit, limit)


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 1), (1, 4, 6), (2, 4, 3), (3, 2, 4)])
def test_images_are_the_components_about_mid_grey(shape):
    model = PCA(4).fit(np.random.default_rng(0).standard_normal((30, 24)))
    figure = plot.images(model, shape, max_components=3)
    for ax, axis in zip(figure.axes, model.components_[:3], strict=True):
        picture = axis.reshape(shape) / np.abs(axis).max()
        picture = picture.transpose(1, 2, 0) if shape[0] == 3 else picture.squeeze()
        assert_allclose(2 * ax.images[0].get_array() - 1, picture, atol=1e-12)
        assert ax.images[0].get_clim() == (0, 1)


@pytest.mark.parametrize("name", PLOTS)
def test_an_unfitted_model_is_refused(name):
    with pytest.raises(NotFittedError, match="Call 'fit'"):
        PLOTS[name](PCA(), X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: plot.scree(m, threshold=95), "threshold=95 .* pass 0.95"),
        (lambda m: plot.scree(PCA(0).fit(X)), "0 components"),
        (lambda m: plot.scores(m, X, pcs=(0, 1)), r"pcs=\(0, 1\) .* from 1 to 6"),
        (lambda m: plot.biplot(m, X, pcs=(1, 7)), r"pcs=\(1, 7\) .* from 1 to 6"),
        (lambda m: plot.scores(m, X, pcs=2), "pcs=2 .* two integers"),
        (lambda m: plot.scores(PCA(1).fit(X), X), "1 component.* n_components=2"),
        (lambda m: plot.scores(m, X, CLASSES[1:]), r"shape \(59,\) .* 60 rows"),
        (lambda m: plot.scores(m, X, CLASSES * 1j), "complex128.* real number"),
        (lambda m: plot.biplot(m, X[:, :5]), "5 features.* expecting 6"),
        (lambda m: plot.biplot(m, X, max_features=0), "max_features=0 .* 1 or more"),
        (lambda m: plot.components(m, max_components=1.5), "max_components=1.5 .* integer"),
        (lambda m: plot.images(m, (2, 2)), r"shape=\(2, 2\) .* product of 6"),
        (lambda m: plot.images(m, 6), r"shape=6 .* \(height, width\)"),
    ],
)
def test_bad_arguments_are_explained_before_a_figure_opens(call, message, model):
    with pytest.raises(ValueError, match=message):
        call(model)
    assert not plt.get_fignums()


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delitem(sys.modules, "gpupca.plot")
    with pytest.raises(ImportError, match=r"gpupca\[plot\]"):
        importlib.import_module("gpupca.plot")
