"""Training and a search on S3, each killed together with all of Ray and then resumed."""

import contextlib
import json
import os
import signal
import sys

import pyarrow.parquet as pq
import pytest

from radioray.learning.loop import Worker, fit
from radioray.storage.yaml_file import load_yaml
from tests.cluster.toy_pipeline import Recipe, entries, line_learner
from tests.network import Network, wait_until
from tests.s3 import BUCKET, S3Server

SCRIPT = f"""
import sys, fsspec
from functools import partial
from radioray.cluster.session import ray_session
from radioray.learning.job import Job
from radioray.cluster.train import train_learner
from radioray.cluster.tune import tune_learner
from tests.cluster.toy_pipeline import Recipe, logged_learner

folder, recipe, job = sys.argv[1], Recipe(), Job("{BUCKET}/out", "", workers=2)
with ray_session(cpus=2):
    if "train" in sys.argv:
        train_learner(job, partial(logged_learner, folder + "/train/log", recipe), recipe.training)
    tune_learner(job, recipe, lambda _: partial(logged_learner, folder + "/tune/log"), "val_loss")
fsspec.filesystem("s3").get(job.out, folder + "/out", recursive=True)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    for step in ("train", "tune"):
        (folder / step).mkdir()
        (folder / step / "hang").touch()
    with Network() as network, S3Server(folder / "s3", network) as server:

        def kill_when(step, condition):
            driver = network.start(sys.executable, "-c", SCRIPT, folder, "train", env=server.env)
            wait_until(
                lambda: driver.poll() is not None or condition(entries(folder / step / "log")), step, 400
            )
            assert driver.poll() is None
            for pid in set(network.pids()) - {server.process.pid}:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            (folder / step / "hang").unlink()

        kill_when("train", lambda log: sum(entry["epoch"] == 2 for entry in log) == 2)
        kill_when("tune", lambda log: len({entry["offset"] for entry in log}) == 3)
        network.python(SCRIPT, folder, env=server.env)
    return folder


def test_killed_training_carries_on_from_a_checkpoint(folder):
    epochs = [entry["epoch"] for entry in entries(folder / "train/log") if entry["rank"] == 0]
    assert epochs.count(0) == 1
    assert epochs[-1] == 3


def test_two_workers_killed_and_resumed_learn_what_one_learns_undisturbed(folder):
    undisturbed = fit(line_learner(Worker()), Recipe().training).history
    history = json.loads((folder / "out/history.json").read_text())
    assert [epoch["val_loss"] for epoch in history] == pytest.approx(
        [epoch["val_loss"] for epoch in undisturbed], rel=1e-3
    )
    assert (folder / "out/loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_killed_search_repeats_no_trial(folder):
    started = [entry["offset"] for entry in entries(folder / "tune/log") if entry["epoch"] == 0]
    finished = pq.read_table(folder / "out/trials.parquet")["offset"].to_pylist()
    assert len(set(started)) == len(started) == Recipe().search.trials + 1
    assert finished == started[:2] + started[3:]


def test_the_best_recipe_has_the_best_trials_settings_and_the_full_schedule(folder):
    best = min(pq.read_table(folder / "out/trials.parquet").to_pylist(), key=lambda row: row["val_loss"])
    recipe = load_yaml(folder / "out/best.yaml", Recipe)
    assert (recipe.offset, recipe.training.batch_size) == (best["offset"], best["training.batch_size"])
    assert recipe.training.epochs == Recipe().training.epochs
    assert sum(pq.read_table(folder / "out/importance.parquet")["importance"].to_pylist()) == pytest.approx(1)
