"""What can be checked of infra/ without a cloud. tests/cluster/test_submit.py runs the local cluster."""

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


def test_the_rayjob_is_not_run_again_for_a_broken_input():
    _, name, *arguments = shlex.split(load("kuberay/rayjob.yaml")["spec"]["entrypoint"])
    assert (
        typer.main.get_command(app).commands[name].make_context(name, arguments).params["allow_failed_inputs"]
    )


def test_the_image_copies_only_what_its_build_context_holds():
    copies = re.findall(r"^COPY (.+) \S+$", (INFRA / "Dockerfile").read_text(), re.M)
    admitted = re.findall(r"^!(.+)$", (INFRA / "Dockerfile.dockerignore").read_text(), re.M)
    assert sorted(" ".join(copies).split()) == sorted(admitted)
    assert all((ROOT / name).exists() for name in admitted)


def test_the_slurm_script_parses():
    subprocess.run(["bash", "-n", INFRA / "slurm.sh"], check=True)


def test_the_launcher_finds_the_images_home_a_recent_driver_and_a_role_that_can_start_workers():
    image, nodes = (INFRA / "Dockerfile").read_text(), load("aws-cluster.yaml")["available_node_types"]
    assert re.search(r"^ENV HOME=/home/ray$", image, re.M)
    assert "NVIDIA_VISIBLE_DEVICES=all" in image
    assert all("nvidia-driver" in node["node_config"]["ImageId"] for node in nodes.values())
    roles = {name: node["node_config"]["IamInstanceProfile"]["Name"] for name, node in nodes.items()}
    statements = json.loads((INFRA / "aws-head-policy.json").read_text())["Statement"]
    (passed,) = [each["Resource"] for each in statements if each["Action"] == "iam:PassRole"]
    assert {roles["spot"], roles["gpu"]} == {passed.rpartition("/")[2]}


@pytest.mark.parametrize(
    ("device", "extras", "wanted"),
    [
        ("cpu", "", [". boto3"]),
        ("cpu", "ms,hera", ["whl/cpu torch", ".[ms,hera] boto3"]),
        ("gpu", "", ["txt torch", ". boto3"]),
        ("gpu", "paper", ["cu126 torch", "tensorflow[and-cuda]", ".[paper] boto3"]),
    ],
)
def test_an_image_installs_the_builds_that_its_device_needs(tmp_path, device, extras, wanted):
    (tmp_path / "pip").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "pip").chmod(0o755)
    command = ["/bin/sh", INFRA / "install.sh", device, extras]
    calls = subprocess.check_output(command, env={"PATH": str(tmp_path)}, text=True).splitlines()
    assert [call[-len(end) :] for call, end in zip(calls, wanted, strict=True)] == wanted
