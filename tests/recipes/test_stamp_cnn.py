import numpy as np
import pyarrow.parquet as pq
import pytest

import radioray
from radioray.formats.data_set import read_parts
from radioray.storage.model_folder import load_model
from radioray.synthesis.noise import gbt_geometry
from tests.detection.trials import assert_found_once, scene, spaced_tones
from tests.network import Network

RECIPE = """
pipeline: stamp_cnn
scenes: {scenes_per_part: 5, families: {plain: 2, pulsed: 1}, unseen_families: {transit: 1}}
train_parts: 2
validation_parts: 1
model: {width: 4}
training: {epochs: 12, batch_size: 16, learning_rate: 0.01}
evaluation: {parts: 1}
"""
# The commands join a Ray that is already running, which saves starting it three times.
SCRIPT = """
from radioray.cli.main import app
from radioray.cluster.session import ray_session

with ray_session(cpus=1):
    for command in ("generate", "train", "evaluate"):
        app([command, "recipe.yaml", "--out", "out"], standalone_mode=False)
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stamps")
    (folder / "recipe.yaml").write_text(RECIPE)
    with Network() as network:
        network.python(SCRIPT, cwd=folder)
    return folder / "out"


def test_the_examples_are_stamps_of_both_kinds_of_signal(out):
    examples = read_parts(sorted(map(str, out.glob("**/stamps-train-*/*.parquet"))))
    assert examples["stamps"].shape == (len(examples["labels"]), 2, 16, 24)
    assert np.isfinite(examples["features"]).all()
    assert {1, 2} <= set(examples["labels"])


def test_the_trained_model_is_a_detector(out):
    assert load_model(str(out)).config["width"] == 4
    rng, geometry = np.random.default_rng(0), gbt_geometry(8192)
    tones = spaced_tones(geometry, rng, [0, 0.3, -1, 3])
    assert_found_once(
        radioray.detect(scene(geometry, rng, tones, snr=15), detector=str(out)), tones, geometry
    )


def test_evaluation_scores_the_seen_and_the_unseen_families(out):
    rows = pq.read_table(out / "hits.parquet").to_pylist()
    found = [row["score"] >= 0.3 for row in rows if row["split"] == "test" and row["true_snr"] > 20]
    assert np.mean(found) > 0.9
    assert {row["family"] for row in rows if row["split"] == "unseen"} - {""} == {"transit"}
    assert "dedoppler, at the same recall" in (out / "results.md").read_text()
    assert (out / "false_hits.png").read_bytes().startswith(b"\x89PNG")
