"""The wheel is whole: it holds the weights and the page templates as well as the code."""

import ast
import subprocess
import sys
import tomllib
import zipfile
from importlib import import_module
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import radioray
from tests.network import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = [
        path for path in (ROOT / "radioray").rglob("*") if path.is_file() and "__pycache__" not in path.parts
    ]
    assert {path.relative_to(ROOT).as_posix() for path in files} <= set(wheel.namelist())


def test_both_shipped_models_are_in_it_and_weigh_under_5_mb(wheel):
    weights = [entry for entry in wheel.infolist() if entry.filename.endswith("weights.safetensors")]
    assert len(weights) == 2
    assert sum(entry.file_size for entry in weights) < 5e6


def imported_libraries():
    names = set()
    for file in (ROOT / "radioray").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = (
                    [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                )
                names |= {module.partition(".")[0] for module in modules}
    return names - {"radioray", *sys.stdlib_module_names}


def test_every_library_that_is_imported_is_declared_and_torch_only_in_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plain = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    declared = plain | {canonicalize_name(Requirement(line).name) for line in extras}
    providers = packages_distributions()
    for library in imported_libraries():
        assert declared & set(map(canonicalize_name, providers[library])), f"{library} is not declared"
    assert "torch" not in plain
    assert "unittest" not in "".join(file.read_text() for file in (ROOT / "radioray").rglob("*.py"))


def test_every_import_that_the_first_releases_docs_showed_still_works():
    shown = """
        candidates.plots:plot_hits,plot_occupancy candidates.waterfalls:plot_event,plot_hit tiling:Window
        formats.writer:write_filterbank formats.data_set:read_part flagging.paper.machine:Machine
        flagging.paper.learner:Patches,readout_learner flagging.paper.patches:input_levels,to_patches
        flagging.paper.reservoir:Reservoir flagging.paper.settings:MachineSettings learning.loop:Worker,fit
        learning.schedule:Schedule synthesis.hera:simulate
    """
    for module, names in (item.split(":") for item in shown.split()):
        assert all(hasattr(import_module(f"radioray.{module}"), name) for name in names.split(","))
    assert all(callable(getattr(radioray, name)) for name in radioray.__all__)
