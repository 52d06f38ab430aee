"""The wheel is whole: it holds the weights and the page templates as well as the code."""

import subprocess
import sys
import zipfile

import pytest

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
