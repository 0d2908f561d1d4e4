"""The manual's code runs, its links resolve, and the benchmarks still work."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .optional import need

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
@pytest.mark.filterwarnings("ignore::gpupca.DeviceFallbackWarning")
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    code = "\n".join(BLOCK.findall(page.read_text("utf-8")))
    for module in re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE):
        need(module)
    pyplot = need("matplotlib.pyplot")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    exec(compile(code, str(page), "exec"), names)
    pyplot.close("all")
    models = [value for value in names.values() if type(value).__module__.startswith("gpupca")]
    assert any(hasattr(model, "components_") for model in models)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_readmes_test_command():
    assert (ROOT / ".ci" / "run").read_text().splitlines()[-1] in PAGES[0].read_text("utf-8")


def test_the_benchmarks_run_at_small_sizes(tmp_path, request):
    need("pytest_benchmark")
    command = [sys.executable, "-m", "pytest", "benchmarks", "--small", "--results", tmp_path, "-q"]
    # With xdist's variables, pytest-benchmark would take the new process for one of its workers.
    alone = {name: value for name, value in os.environ.items() if "PYTEST_XDIST" not in name}
    run = subprocess.run(
        command, cwd=ROOT, env=alone, capture_output=True, text=True, errors="replace"
    )
    assert run.returncode == 0, run.stdout[-4000:]
    tables = json.loads((tmp_path / "report.json").read_text())["tables"]
    assert len(tables["CPU"]) == 18
    assert request.config.cuda is None or len(tables["GPU"]) == 8
