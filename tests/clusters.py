"""The two Ray nodes and S3 of infra/local_cluster.py, in a private network."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from tests import needs
from tests.network import ROOT

COPY = "import sys, fsspec; getattr(fsspec.filesystem('s3'), sys.argv[1])(*sys.argv[2:], recursive=True)"


def copy(network, env, source, target):
    """Copy a folder's contents to or from S3."""
    direction = "get" if str(source).startswith("s3://") else "put"
    network.python(COPY, direction, f"{source}/", f"{target}/", env=env)
    return target


class LocalCluster:
    """It ends with its network."""

    def __init__(self, network, folder, env=None):
        needs.program("weed")
        self.network, self.folder = network, Path(folder)
        script = ROOT / "infra" / "local_cluster.py"
        self.process = network.start(sys.executable, script, folder, stdout=subprocess.PIPE, env=env)
        assert self.process.stdout.readline().startswith("Ready"), f"see the logs in {folder}"
        exports = (self.folder / "env").read_text().splitlines()
        self.env = dict(shlex.split(line)[1].split("=", 1) for line in exports)
        self.pids = json.loads((self.folder / "pids.json").read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()

    def radioray(self, *arguments, env=None, **options):
        return self.network.radioray(*arguments, env=self.env | (env or {}), **options)

    def submit(self, *arguments, **options):
        return self.radioray("submit", "--address", self.env["RAY_DASHBOARD"], "--", *arguments, **options)

    def copy(self, source, target):
        return copy(self.network, self.env, source, target)
