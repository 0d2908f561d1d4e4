"""The rules of docs/architecture.md, checked on the package's source."""

import ast
import graphlib
import inspect
import re
from pathlib import Path

import pytest

import gpupca

from .optional import need

PACKAGE = Path(gpupca.__file__).parent
LAYERS = ["_arrays", "_core", "_backends", "_sources", "_plan", "_runners", "_solvers", "_fit"]
LAYERS += [
    "_fit_stack",
    "_fit_scatter",
    "_fit_iterative",
    "_fit_incomplete",
    "_exports",
    "_estimators",
    "backends",
    "analysis",
    "plot",
    "",
    "__main__",
]


def name_of(path):
    return ".".join(
        part for part in path.relative_to(PACKAGE).with_suffix("").parts if part != "__init__"
    )


PATHS = {name_of(path): path for path in PACKAGE.rglob("*.py")}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in PATHS.items()}


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def imports(module, nodes):
    """The package's modules that these statements import."""
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level:
            folder = PATHS[module].relative_to(PACKAGE).parts[: -node.level]
            base = [*folder, *filter(None, [node.module])]
            for alias in node.names:
                inner = ".".join([*base, alias.name])
                yield inner if inner in PATHS else ".".join(base)


def places(test, modules=TREES):
    return [
        f"{name}:{node.lineno}" for name in modules for node in ast.walk(TREES[name]) if test(node)
    ]


def test_imports_point_down():
    found = [
        (name, other) for name, tree in TREES.items() for other in imports(name, ast.walk(tree))
    ]
    assert ("_fit", "_solvers.covariance") in found
    assert [(name, other) for name, other in found if layer(other) > layer(name)] == []


def test_imports_form_no_circle():
    graph = {name: set(imports(name, tree.body)) for name, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(TREES)


def test_no_code_assigns_to_another_objects_attribute():
    def is_foreign_assignment(node):
        assigned = isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
        return assigned and ast.unparse(node.value) != "self"

    assert places(is_foreign_assignment) == []


def test_nothing_above_the_back_ends_asks_which_one_it_holds():
    asking = re.compile(
        r"(Cpu|Cuda|Traced)Backend|isinstance\(.*Backend|xp is |backend\.name (==|in)"
    )
    above = [name for name in PATHS if layer(name) > LAYERS.index("_backends")]
    assert [name for name in above if asking.search(PATHS[name].read_text("utf-8"))] == []


def test_few_files_tell_sparse_from_dense():
    calls = places(
        lambda node: isinstance(node, ast.Call) and "is_sparse" in ast.unparse(node.func)
    )
    assert 0 < len({place.partition(":")[0] for place in calls}) <= 7


def test_the_reading_path_is_about_a_thousand_lines():
    page = (PACKAGE.parent / "docs" / "architecture.md").read_text("utf-8")
    files = re.findall(r"^\d+\. \[.*?\]\(\.\./gpupca/(.*?)\)", page, re.MULTILINE)
    lines = [line for name in files for line in (PACKAGE / name).read_text("utf-8").splitlines()]
    assert 500 < sum(map(bool, lines)) < 1250


PUBLIC = [gpupca.PCA, gpupca.IncrementalPCA, gpupca.BatchedPCA, gpupca.batched_pca, gpupca.load]
PUBLIC += [getattr(gpupca.backends, name) for name in gpupca.backends.__all__]
PUBLIC += {
    method
    for kind in PUBLIC[:3]
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("gpupca")
}
PUBLIC.sort(key=lambda item: item.__qualname__)


def assert_documented(item):
    text = inspect.getdoc(item)
    assert ">>>" in text
    described = re.findall(r"\w+", " ".join(re.findall(r"^\w.*", text.split("---", 1)[1], re.M)))
    public = {name for name in inspect.signature(item).parameters if not name.startswith("_")}
    assert public - {"self", *described} == set()


@pytest.mark.parametrize("item", PUBLIC, ids=lambda item: item.__qualname__)
def test_a_public_docstring_has_every_parameter_and_an_example(item):
    assert_documented(item)


def test_so_does_the_analysis():
    for item in (
        *map(gpupca.analysis.__dict__.get, gpupca.analysis.__all__),
        gpupca.analysis.Varimax.transform,
    ):
        assert_documented(item)


def test_analysis_and_plots_read_no_private_attribute_of_a_model():
    def is_private_read(node):
        return (
            isinstance(node, ast.Attribute)
            and re.match("_[^_]", node.attr)
            and ast.unparse(node.value) != "self"
        )

    assert (
        places(is_private_read, [name for name in TREES if name.startswith(("analysis", "plot"))])
        == []
    )


def test_so_do_the_plots():
    need("matplotlib")
    for name in gpupca.plot.__all__:
        assert_documented(getattr(gpupca.plot, name))
