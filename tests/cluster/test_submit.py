import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import radioray
from radioray.cluster.job_files import JobFiles
from radioray.storage import stores
from radioray.storage.yaml_file import read_mapping
from tests.clusters import LocalCluster
from tests.network import Network
from tests.s3 import BUCKET
from tests.sweeping.made_sweeps import scan, write_archive, write_scan

SHIPPED_FLAGGER = Path(radioray.__file__).parent / "weights" / "compact_lsm"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Network() as network, LocalCluster(network, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_a_submitted_job_sweeps_from_s3_to_s3_like_a_local_run(cluster, tmp_path):
    inputs = write_archive(tmp_path / "in", 3, 2**18)
    cluster.copy(tmp_path / "in", f"{BUCKET}/in")
    shutil.copytree(SHIPPED_FLAGGER, tmp_path / "my model")
    (tmp_path / "settings.yaml").write_text("max_drift: 1\nflagger: my model\n")
    (tmp_path / "list.txt").write_text(f"{BUCKET}/in/*.h5\n{BUCKET}/in/absent.h5\n")

    job = cluster.submit(
        "sweep", "@list.txt", "--out", f"{BUCKET}/run", "--config=settings.yaml", cwd=tmp_path, status=1
    )

    assert "Swept 3 of 4 inputs, 1 failed" in job.stdout
    run = radioray.Run(cluster.copy(f"{BUCKET}/run", tmp_path / "fetched"))
    assert run.settings.flagger.startswith("carried/")
    with pytest.warns(UserWarning, match="absent"):
        local = radioray.sweep([*inputs, tmp_path / "in" / "absent.h5"], tmp_path / "local", max_drift=1)
    assert run.hits.drop("observation").equals(local.hits.drop("observation"))
    assert run.flags.drop("observation").equals(local.flags.drop("observation"))
    assert run.hits.num_rows == 3 * 16
    assert "3 done, 1 failed" in cluster.radioray("status", f"{BUCKET}/run").stdout
    written = b"".join(path.read_bytes() for path in (tmp_path / "fetched").rglob("*") if path.is_file())
    for secret in (cluster.env["AWS_SECRET_ACCESS_KEY"], cluster.env["RAY_AUTH_TOKEN"]):
        assert secret.encode() not in written + job.stdout.encode() + job.stderr.encode()


def test_a_joined_cluster_lends_no_more_cores_than_asked_for(cluster):
    spans = cluster.network.python(
        """
        import os, time
        from radioray.cluster.session import ray_session
        from radioray.cluster.map import map_items

        def span(_):
            start = time.time()
            time.sleep(0.5)
            return [start, time.time()]

        with ray_session(os.environ["RAY_HEAD"], cpus=1):
            print(sorted(map_items(span, range(6))))
        """,
        env=cluster.env,
    ).stdout
    times = [moment for span in json.loads(spans) for moment in span]
    assert len(times) == 12
    assert times == sorted(times)


def test_a_path_that_the_nodes_cannot_see_is_reported_before_any_work(cluster, tmp_path):
    # A file system mounted for the driver alone is, to the nodes, an empty folder.
    scan, private = write_scan(tmp_path / "scan.fil"), tmp_path / "private"
    private.mkdir()
    sweep = f"radioray sweep {private}/scan.fil --out {tmp_path}/run --address $RAY_HEAD"
    script = f"mount -t tmpfs none {private} && cp {scan} {private} && {sweep}"
    result = cluster.network.run("unshare", "--mount", "sh", "-c", script, env=cluster.env, status=2)
    assert f"can't see {private}/scan.fil" in result.stderr
    assert list((tmp_path / "run").iterdir()) == []


@pytest.mark.parametrize("address", ["RAY_DASHBOARD", "RAY_HEAD"])
def test_a_wrong_token_is_named(cluster, tmp_path, address):
    command = ["sweep", write_scan(tmp_path / "scan.fil"), "--out", tmp_path / "run"]
    where = ["--address", cluster.env[address]]
    arguments = [*command, *where] if address == "RAY_HEAD" else ["submit", *where, "--", *command]
    result = cluster.radioray(*arguments, env={"RAY_AUTH_TOKEN": "mistyped"}, status=2)
    assert "RAY_AUTH_TOKEN" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_recipe_travels_with_its_models_and_keeps_its_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SHIPPED_FLAGGER, "models/mine")
    Path("recipe.yaml").write_text("rate: 1e-5\nname: no\nstart: {from: models/mine}\nfiles: [data/*.uvh5]\n")
    job_files = JobFiles(tmp_path / "job")

    carried = read_mapping(job_files.folder / job_files.packed("recipe", "recipe.yaml"))

    assert (job_files.folder / carried.pop("start")["from"] / "model.json").is_file()
    assert carried == {"rate": 1e-5, "name": "no", "files": [f"{tmp_path}/data/*.uvh5"]}


def test_results_are_not_left_in_the_jobs_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job_files = JobFiles(tmp_path / "job")
    assert job_files.packed("out", "runs/a") == f"{tmp_path}/runs/a"
    assert job_files.packed("out", "s3://bucket/a") == "s3://bucket/a"
    assert job_files.packed("detector", "dedoppler") == "dedoppler"


PRIVATE_MODEL = {
    "mine.py": "from parts.rule import above\ndef flag(frame):\n    return above(frame)\n",
    "parts/rule.py": "import numpy\ndef above(frame):\n    return frame.data > numpy.load('level.npy')\n",
}


@pytest.mark.parametrize("way", ["submit --address $RAY_DASHBOARD -- sweep", "sweep --address $RAY_HEAD"])
def test_a_users_module_is_carried_to_nodes_that_cannot_see_it(cluster, tmp_path, way):
    path, project, private = write_scan(tmp_path / "scan.fil"), tmp_path / "project", tmp_path / "private"
    for name, code in PRIVATE_MODEL.items():
        stores.write_atomic(f"{project}/{name}", code.encode())
    np.save(project / "level.npy", level := np.quantile(scan(4096, [(1000, 0.5)]).data, 0.99))
    private.mkdir()
    sweep = f"radioray {way} {path} --out {tmp_path}/run --flagger mine:flag"
    script = f"mount -t tmpfs none {private} && cp -r {project}/* {private} && cd {private} && {sweep}"

    cluster.network.run("unshare", "--mount", "sh", "-c", script, env=cluster.env)

    assert (radioray.Run(tmp_path / "run").mask(path) == (scan(4096, [(1000, 0.5)]).data > level)).all()


OWN_PIPELINE = """
from functools import partial
from radioray.cluster.tune import tune_learner
from tests.cluster import toy_pipeline

def learner(recipe, worker):
    return toy_pipeline.line_learner(worker, recipe.offset)

class Pipeline:
    class Recipe(toy_pipeline.Recipe):
        pipeline: str

    def tune(recipe, job):
        return tune_learner(job, recipe, lambda _: learner, "val_loss")
"""


def test_a_submitted_search_of_a_users_own_pipeline_ends_with_its_results(cluster, tmp_path):
    (tmp_path / "line.py").write_text(OWN_PIPELINE)
    search = "{trials: 3, parallel: 2, space: {offset: {uniform: [-1, 1]}}}"
    (tmp_path / "recipe.yaml").write_text(f"pipeline: line:Pipeline\nsearch: {search}\n")

    job = cluster.submit("tune", "recipe.yaml", "--out", f"{BUCKET}/search", cwd=tmp_path)

    assert "3 trials, of which 0 failed" in job.stdout
    best = read_mapping(cluster.copy(f"{BUCKET}/search", tmp_path / "search") / "best.yaml")
    assert best["pipeline"] == "line:Pipeline"
