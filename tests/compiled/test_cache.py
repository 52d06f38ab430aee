"""The kernel cache, on a copy of `radioray.compiled` with one small kernel, in processes of their own."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import needs
from tests.network import ROOT

KERNEL = """
from radioray.compiled import lanes
from radioray.compiled.kernel import kernel

@kernel
def width():
    return lanes.WIDE
"""
SHOW = "from radioray.toy import width; print(width(), len(width.stats.cache_misses))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "site/radioray"
    shutil.copytree(
        ROOT / "radioray/compiled", folder / "compiled", ignore=shutil.ignore_patterns("__pycache__")
    )
    (folder / "__init__.py").touch()
    (folder / "toy.py").write_text(KERNEL)
    return folder


def start(package, *before, **variables):
    env = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "PYTHONPATH")}
    command = [*before, sys.executable, "-B", "-c", SHOW]
    return subprocess.Popen(
        command, cwd=package.parent, env=env | variables, stdout=subprocess.PIPE, text=True
    )


def value_and_compilations(process):
    return tuple(map(int, process.communicate()[0].split()))


def test_a_change_to_an_imported_file_recompiles_and_a_new_time_stamp_does_not(package):
    assert value_and_compilations(start(package)) == (16, 1)
    os.utime(package / "toy.py", (0, 0))
    assert value_and_compilations(start(package)) == (16, 0)
    lanes = package / "compiled/lanes.py"
    lanes.write_text(lanes.read_text() + "WIDE = 4\n")
    assert value_and_compilations(start(package)) == (4, 1)


def test_of_workers_that_start_together_one_compiles(package):
    workers = [start(package) for _ in range(3)]
    assert sorted(map(value_and_compilations, workers)) == [(16, 0), (16, 0), (16, 1)]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_read_only_install_with_a_read_only_home_compiles_at_most_once(package, tmp_path, is_compiled):
    if is_compiled:
        start(package).communicate()
    (scratch := tmp_path / "scratch").mkdir()
    site = package.parent
    read_only = f'mount --bind -o ro {site} {site} && cd {site} && exec "$@"'
    before = needs.program("unshare"), "--mount", "--map-root-user", "sh", "-c", read_only, "sh"
    variables = {"HOME": str(site), "XDG_CACHE_HOME": str(site), "TMPDIR": str(scratch)}
    results = [value_and_compilations(start(package, *before, **variables)) for _ in range(2)]
    assert results == [(16, int(not is_compiled)), (16, 0)]
