"""What can be checked of infra/ without a cloud. tests/jobs/test_submit.py runs the local cluster."""

import json
import re
import shlex
import subprocess
from importlib.resources import files

import jsonschema
import pytest
import typer
import yaml

from radioray.cli.main import app
from tests.network import ROOT

INFRA = ROOT / "infra"


def load(name):
    return yaml.safe_load((INFRA / name).read_text())


def test_the_launcher_file_meets_rays_own_schema():
    jsonschema.validate(
        load("aws-cluster.yaml"), json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())
    )


@pytest.mark.parametrize("name", ["raycluster.yaml", "rayjob.yaml"])
def test_kuberay_runs_the_pinned_ray_behind_a_token(name):
    spec = load(f"kuberay/{name}")["spec"]
    cluster = spec.get("rayClusterSpec", spec)
    assert re.search(rf"^ray=={cluster['rayVersion']}$", (ROOT / "constraints.txt").read_text(), re.M)
    assert cluster["authOptions"] == {"mode": "token"}


def test_the_rayjobs_command_is_one_that_radioray_takes():
    _, name, *arguments = shlex.split(load("kuberay/rayjob.yaml")["spec"]["entrypoint"])
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params["out"]


def test_the_image_copies_only_what_its_build_context_holds():
    copies = re.findall(r"^COPY (.+) \S+$", (INFRA / "Dockerfile").read_text(), re.M)
    admitted = re.findall(r"^!(.+)$", (INFRA / "Dockerfile.dockerignore").read_text(), re.M)
    assert sorted(" ".join(copies).split()) == sorted(admitted)
    assert all((ROOT / name).exists() for name in admitted)


def test_the_slurm_script_parses():
    subprocess.run(["bash", "-n", INFRA / "slurm.sh"], check=True)
