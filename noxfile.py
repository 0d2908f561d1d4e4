"""Developer commands. `nox` lints and tests; `nox -l` lists the rest."""

import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
PROJECT = nox.project.load_toml("pyproject.toml")
#: It is for tuning, and none of its figures is published.
PLANNER = "benchmarks/test_planner.py"
IN_PARALLEL = ("-n", "2", "--dist", "worksteal")


@nox.session(python=False)
def lint(session):
    """Run ruff on all code and mypy on the package, in the current environment."""
    session.run(sys.executable, "-m", "ruff", "check", ".")
    session.run(sys.executable, "-m", "ruff", "format", "--check", ".")
    session.run(sys.executable, "-m", "mypy")


@nox.session(python=False)
def tests(session):
    """Run the tests, in the current environment."""
    session.run(sys.executable, "-m", "pytest", *IN_PARALLEL, *session.posargs)


@nox.session(reuse_venv=True)
def bench(session):
    """Run the CPU benchmarks beside every peer. Arguments go to pytest, such as a file's name."""
    session.install("-e", ".[test]", *nox.project.dependency_groups(PROJECT, "peers"))
    # These hold OpenBLAS to an older kernel, where they are set.
    unset = {"OPENBLAS_CORETYPE": None, "OPENBLAS_L2_SIZE": None}
    targets = session.posargs or ["benchmarks", "-m", "not cuda", "--ignore", PLANNER]
    session.run("pytest", "--benchmark-quiet", *targets, env=unset)


@nox.session(python=False)
def gpu(session):
    """Run the CUDA tests and then the GPU benchmark, in an environment that has CuPy."""
    options = ["--require-cuda", "-m", "cuda", "--benchmark-quiet"]
    session.run(sys.executable, "-m", "pytest", *options, "tests", "benchmarks")


@nox.session(python=False)
def pictures(session):
    """Draw the tutorial's pictures again, by running its code in docs/images."""
    page = Path("docs/tutorial.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    with session.chdir("docs/images"):
        session.run(sys.executable, "-c", code, log=False)


@nox.session
def package(session):
    """Install the wheel, the sdist and the git checkout, each alone and elsewhere, and run them."""
    session.install("build")
    root, folder = Path.cwd(), Path(tempfile.mkdtemp())
    try:
        session.run("python", "-m", "build", "--outdir", folder)
        (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        with zipfile.ZipFile(wheel) as archive:
            missing = {"gpupca/py.typed", "gpupca/_backends/cuda/kernels.cu"} - set(
                archive.namelist()
            )
        if missing or not wheel.name.endswith("py3-none-any.whl"):
            session.error(f"{wheel.name} is not pure, or lacks {missing}")
        with session.chdir(folder):
            for index, source in enumerate([wheel, sdist, f"git+{root.as_uri()}"]):
                session.run("python", "-m", "venv", f"env{index}")
                python = folder / f"env{index}" / Path(session.bin).name / "python"
                session.run(python, "-m", "pip", "install", "-q", source, external=True)
                session.run(python, "-m", "gpupca", external=True)
    finally:
        shutil.rmtree(folder)


@nox.session(python=nox.project.python_versions(PROJECT)[0])
def oldest(session):
    """Test with the lowest declared version of Python and of each dependency."""
    project = PROJECT["project"]
    extras = project["optional-dependencies"]
    declared = [*project["dependencies"], *extras["plot"], *extras["dask"], *extras["simd"]]
    declared += [line for line in extras["test"] if ">=" in line]
    if sys.platform == "linux":
        declared += nox.project.dependency_groups(PROJECT, "no-gpu")
    session.install(".[test]", *[line.replace(">=", "==", 1) for line in declared])
    session.run("pytest", *IN_PARALLEL, *session.posargs)
