import pyarrow.parquet as pq
import pytest

from radioray.storage.model_folder import load_model
from tests.network import Network

RECIPE = """
pipeline: lsm_flagging
data:
  hera: {train: 2, validation: 1, test: 1, baselines: 4, samples: 128}
model: {readout: linear, neurons: 256, exposure: 4}
training: {epochs: 10, batch_size: 16, learning_rate: 0.01, decay: cosine}
search:
  trials: 2
  parallel: 1
  for_each: {model.encoding: [direct]}
  space: {model.sparsity: {uniform: [0.1, 0.3]}}
  in_trials: {training.epochs: 1}
evaluation:
  seeds: 2
  machines: [{readout: transformer, encoding: rate, neurons: 128, exposure: 4}]
"""
# The commands join a Ray that is already running, which saves starting it twice.
SCRIPT = """
import sys
from radioray.cli.main import app
from radioray.cluster.session import ray_session

with ray_session(cpus=1):
    app(["tune", "recipe.yaml", "--out", "out"], standalone_mode=False)
    app(["evaluate", "out/best.yaml", "--out", "out"], standalone_mode=False)
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lsm")
    (folder / "recipe.yaml").write_text(RECIPE)
    with Network() as network:
        network.python(SCRIPT, cwd=folder)
    return folder / "out"


def test_the_best_trial_becomes_the_trained_model(out):
    best = max(pq.read_table(out / "trials.parquet").to_pylist(), key=lambda row: row["val_f1"])
    assert load_model(str(out)).config["sparsity"] == best["model.sparsity"]
    assert (out / "best-direct.yaml").read_text() == (out / "best.yaml").read_text()


def test_evaluation_scores_each_seed_and_peer_on_unseen_simulations(out):
    rows = pq.read_table(out / "evaluation/scores.parquet").to_pylist()
    f1 = {(row["method"], row["seed"]): row["f1"] for row in rows}
    assert f1["The trained model", 0] > 0.7
    assert 0.5 < f1["LSM", 0] != f1["LSM", 1] > 0.5
    assert f1["5 × 5 median filter", None] > f1["AOFlagger, default", None] > 0.1
    assert "±" in (out / "evaluation/scores.md").read_text()
    assert (out / "evaluation/flags.png").read_bytes().startswith(b"\x89PNG")
