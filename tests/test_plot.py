"""The plots hold the model's numbers, and their labels can be read."""

import importlib
import sys
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from gpupca import PCA, IncrementalPCA, analysis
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
    "correlation_circle": lambda model, X, **options: plot.correlation_circle(model, **options),
    "outliers": plot.outliers,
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


@pytest.mark.parametrize("name", [name for name in PLOTS if name != "images"])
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
    assert len(plot.scree(model).patches) == len(plot.images(model, (2, 3)).axes) - 1 == 3
    assert_array_equal(plot.components(model).images[0].get_array(), model.components_)
    drawn(plot.biplot(model, X), (X - X.mean(axis=0)) @ model.components_[:2].T)


def test_scree_draws_the_shares_and_marks_the_count_that_a_fit_would_keep(model):
    ax = plot.scree(model, threshold=0.9)
    assert_allclose([bar.get_height() for bar in ax.patches], model.explained_variance_ratio_)
    second = ax.figure.axes[1]
    assert_allclose(second.lines[0].get_ydata(), model.explained_variance_ratio_.cumsum())
    n_kept = PCA(0.9).fit(X).n_components_
    assert f"90% at PC{n_kept}" in words(ax.get_legend().get_texts())
    assert_allclose([bar.get_center()[0] for bar in ax.patches], np.arange(1, 7))
    assert_allclose(second.lines[1].get_ydata(), 0.9)
    share_kept = model.explained_variance_ratio_[:n_kept].sum()
    assert_allclose(second.collections[0].get_segments(), [[(n_kept, 0), (n_kept, share_kept)]])


def test_scree_says_when_the_threshold_is_out_of_reach():
    ax = plot.scree(PCA(1).fit(X), threshold=0.999)
    assert "99.9% not reached" in words(ax.get_legend().get_texts())
    assert not ax.figure.axes[1].collections  # No component is marked.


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
    longest = np.argsort(-np.linalg.norm(loadings, axis=1))[:3]
    tips = np.column_stack([ax.collections[1].U, ax.collections[1].V])
    assert_allclose(tips / np.abs(tips).max(), loadings[longest] / np.abs(loadings).max())
    labelled = {text.get_text(): text.xy for text in ax.texts}
    assert labelled == {f"x{i}": tuple(tip) for i, tip in zip(longest, tips, strict=True)}
    assert ax.viewLim.count_contains(tips) == 3
    cloud_reach = np.abs(model.transform(X)[:, [0, 2]]).max(axis=0)
    assert (np.abs(tips) / cloud_reach).max() == pytest.approx(0.8)


def test_components_keeps_the_heaviest_features_on_a_scale_centred_on_zero(model):
    ax = plot.components(model, max_components=2, max_features=2)
    assert words(ax.get_xticklabels()) == ["x3", "x1"]
    assert "2 of 6" in ax.get_xlabel()
    assert_array_equal(ax.images[0].get_array(), model.components_[:2, [3, 1]])
    limit = np.abs(model.components_[:2]).max()
    assert ax.images[0].get_clim() == (-limit, limit)


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 1), (1, 4, 6), (2, 4, 3), (3, 2, 4)])
def test_images_are_the_components_on_a_scale_centred_on_zero(shape):
    model = PCA(4).fit(np.random.default_rng(0).standard_normal((30, 24)))
    figure, limit = plot.images(model, shape, max_components=3), np.abs(model.components_[:3]).max()
    assert len(figure.axes) == 3 + (3 not in shape)
    for ax, axis in zip(figure.axes, model.components_[:3], strict=False):
        picture, image = axis.reshape(shape), ax.images[0]
        picture = picture.transpose(1, 2, 0) if shape[0] == 3 else picture.squeeze()
        if 3 in shape:
            assert_allclose(2 * image.get_array() - 1, picture / np.abs(axis).max(), atol=1e-12)
        else:
            assert_array_equal(image.get_array(), picture)
            assert image.get_clim() == (-limit, limit)


@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat")])
@pytest.mark.parametrize("step", [1, -1])
def test_a_map_has_north_at_the_top_and_its_land_masked(dims, step, monkeypatch):
    coordinates = {"lat": [-10, 10][::step], "lon": [100, 130, 160]}
    field = need("xarray").DataArray(X.reshape(60, 2, 3), coordinates, ("time", "lat", "lon"))
    field = field.where((field.lat != 10) | (field.lon != 100))
    figure = plot.images(PCA(2, feature_axes=dims, missing="mean").fit(field))
    ax, mesh = figure.axes[0], figure.axes[0].collections[0]
    assert (ax.get_xlabel(), ax.get_xlim(), ax.get_ylim()) == ("lon", (85, 175), (-20, 20))
    corners = mesh.get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert centres[mesh.get_array().mask].tolist() == [[100, 10]]
    assert_legible(figure, monkeypatch)


@pytest.mark.parametrize("longitudes", [[150, -180, -150], [-180, -150, 150]])
def test_a_map_across_the_date_line_is_one_region(longitudes):
    coordinates = {"lat": [-10, 10], "lon": longitudes}
    field = need("xarray").DataArray(X.reshape(60, 2, 3), coordinates, ("time", "lat", "lon"))
    model = PCA(2, feature_axes=("lat", "lon")).fit(field)
    ax = plot.images(model).axes[0]
    assert ax.get_xlim() == (135, 225)
    assert_array_equal(
        ax.collections[0].get_array(), model.component_maps_[0].sel(lon=[150, -180, -150])
    )
    assert "(10, 150)" in words(plot.correlation_circle(model).texts)


def leaders_of(ax):
    ax.figure.canvas.draw()
    return ax.artists[0].leaders


def test_a_biplot_has_true_angles_a_scale_and_names_at_the_tips(model):
    ax = plot.biplot(model, X, max_features=2)
    assert leaders_of(ax) == []
    origin, corner = ax.transData.transform([(0, 0), (1, 1)])
    assert (corner - origin)[0] == pytest.approx((corner - origin)[1], rel=0.01)
    (scale,), tip = ax.child_axes, ax.texts[0].xy
    assert "2 of 6" in scale.get_xlabel()
    on_scale = scale.transData.transform((model.loadings_[int(ax.texts[0].get_text()[1:]), 0], 0))[
        0
    ]
    assert on_scale == pytest.approx(ax.transData.transform(tip)[0])
    for text in ax.texts:
        assert text.get_window_extent().padded(8).contains(*ax.transData.transform(text.xy))


def test_names_that_collide_get_leaders_at_any_size(monkeypatch):
    copies = np.c_[X[:, :1].repeat(8, axis=1), X[:, 2] / 3]
    ax = plot.correlation_circle(PCA().fit(copies))
    ax.figure.set_size_inches(4, 4)
    assert 0 < len(leaders_of(ax)) < 8
    assert all(text.get_visible() for text in ax.texts)
    assert_legible(ax.figure, monkeypatch)


def test_the_circle_has_the_correlations(model):
    ax = plot.correlation_circle(model, pcs=(1, 3))
    right = np.corrcoef(X.T, model.transform(X)[:, [0, 2]].T)[:6, 6:]
    for text in ax.texts:
        assert_allclose(text.xy, right[int(text.get_text()[1:])])


def test_rows_are_named_and_classes_get_ellipses():
    rows = np.random.default_rng(0).standard_normal((4000, 2)) @ [[2, 1], [0, 1]]
    rows[2000:] = rows[2000:] * [1, -1] + 9
    frame, model = pd.DataFrame(rows, [f"r{i}" for i in range(4000)]), PCA().fit(rows)
    ax = plot.scores(model, frame, np.arange(4000) // 2000, labels=True, ellipses=0.9)
    scores = model.transform(rows)
    assert len(ax.texts) == 60
    assert all(np.allclose(text.xy, scores[int(text.get_text()[1:])]) for text in ax.texts)
    for ellipse, part in zip(ax.patches, np.split(scores, 2), strict=True):
        inside = ellipse.contains_points(ax.transData.transform(part), radius=0)
        assert inside.mean() == pytest.approx(0.9, abs=0.02)
    assert words(plot.scores(model, rows[:3], labels=["", "b", None]).texts) == ["b"]


@pytest.mark.parametrize(
    ("make", "order"),
    [
        (lambda: ["c10", "c2", "c1"], ["c1", "c2", "c10"]),
        (lambda: pd.Categorical(["10", "2", "1"]), ["1", "2", "10"]),
        (
            lambda: pd.Series(pd.Categorical(["hi", "lo", "mid"], ["lo", "mid", "hi"])),
            ["lo", "mid", "hi"],
        ),
        (
            lambda: need("polars").Series(["a", "b", "c"], dtype=need("polars").Enum(list("cab"))),
            list("cab"),
        ),
    ],
)
def test_a_legend_keeps_the_classes_own_order(make, order, model):
    assert list(legend(plot.scores(model, X[:3], make()))) == order


def test_a_wide_legend_goes_below(model):
    ax = plot.scores(model, X, [f"a long name for the class {c}" for c in CLASSES])
    ax.figure.canvas.draw()
    assert ax.bbox.width > 0.8 * ax.figure.bbox.width


def test_scree_is_scaled_to_the_data_and_takes_a_null_line():
    flat = np.random.default_rng(0).standard_normal((300, 100))
    null = analysis.parallel_analysis(flat, n_permutations=5, standardize=False)
    ax = plot.scree(PCA(10).fit(flat), parallel=null)
    assert ax.patches[0].get_height() > 0.8 * ax.get_ylim()[1]
    assert_allclose(ax.lines[0].get_ydata(), null.null_quantiles[:10] / null.variances.sum())
    ax = plot.scree(PCA().fit(flat * np.r_[30, np.ones(99)]))
    assert (ax.get_yscale(), len(ax.patches), len(ax.lines[0].get_ydata())) == ("log", 0, 100)


def test_each_component_keeps_its_own_leaders():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((200, 1)) * rng.choice([-3, 3], 300) + rng.standard_normal(
        (200, 300)
    )
    model = PCA(6).fit(rows * np.r_[np.full(40, 1), np.full(260, 0.9)])
    shown = words(plot.components(model, max_features=12).get_xticklabels())
    assert {f"x{index}" for index in np.abs(model.components_).argmax(axis=1)} <= set(shown)


@pytest.mark.parametrize(
    "labels", [None, np.arange(1950, 2010), [str(y) for y in range(1950, 2010)]]
)
def test_many_ordered_features_are_lines(labels, monkeypatch):
    walks = np.random.default_rng(0).standard_normal((90, 60)).cumsum(axis=1)
    model = PCA(3).fit(pd.DataFrame(walks, columns=labels))
    ax = plot.components(model)
    x, y = ax.lines[3].get_data()
    assert_array_equal(x, np.arange(60) + (0 if labels is None else 1950))
    assert np.corrcoef(y, model.components_[1])[0, 1] == pytest.approx(-1)
    assert ax.yaxis_inverted()
    assert_legible(ax.figure, monkeypatch)


def test_the_outlier_chart_has_the_tables_points_and_limits(model):
    frame, small = pd.DataFrame(X.copy(), index=[f"r{i}" for i in range(60)]), model.truncate(2)
    frame.loc["r7", 0] = 400
    table, ax = analysis.outliers(small, frame), plot.outliers(small, frame)
    usual, flagged, t2_limit, q_limit = ax.lines
    assert_allclose(usual.get_xydata(), table.loc[~table.outlier, ["T2", "Q"]])
    assert_allclose(flagged.get_xydata(), table.loc[table.outlier, ["T2", "Q"]])
    assert (t2_limit.get_xdata()[0], q_limit.get_ydata()[0]) == (
        table.T2_limit.max(),
        table.Q_limit.max(),
    )
    assert (words(ax.texts)[0], ax.get_yscale()) == ("r7", "log")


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
        (lambda m: plot.scores(m, X, labels=["a"]), "labels has 1 entries.* 60 rows"),
        (lambda m: plot.scores(m, X, ellipses=95), "ellipses=95 .* pass 0.95"),
        (lambda m: plot.components(m, kind="bars"), "kind='bars'"),
        (lambda m: plot.scree(m, parallel=analysis.parallel_analysis(X)), "standardize=False"),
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
