import numpy as np
import pyarrow.parquet as pq
import pytest

from radioray.errors import UsageError
from radioray.flagging.compact.network import Network as Weights
from radioray.learning.job import Job
from radioray.models import stored_model
from radioray.recipes.commands import load_recipe
from radioray.recipes.compact_lsm.data import make_sources
from radioray.recipes.compact_lsm.pipeline import Recipe
from radioray.storage.model_folder import load_model
from radioray.storage.yaml_file import validated
from tests.formats.made_files import write_uvh5
from tests.network import ROOT, Network

FROM_SCRATCH = """
pipeline: compact_lsm
data:
  hera: {train: 1, validation: 1, test: 1, baselines: 2, samples: 64}
  hera_picks: 10000
  scenes: {train: 1, validation: 1, test: 1}
readout: {hidden: 8, second: 4}
training: {epochs: 4, batch_size: 512, learning_rate: 0.02, decay: cosine}
search:
  trials: 1
  space: {reservoir.input_gain: {uniform: [0.2, 0.3]}}
  in_trials: {training.epochs: 1}
evaluation: {ablation_seeds: 1, in_ablation: {training.epochs: 1}}
"""
FINE_TUNE = """
pipeline: compact_lsm
start_from: lsm
data:
  flagged: {files: [flagged.uvh5], validation_share: 0.3}
training: {epochs: 10, batch_size: 256, learning_rate: 0.005, decay: cosine}
"""
# The commands join a Ray that is already running, which saves starting it for each.
SCRIPT = """
from radioray.cli.main import app
from radioray.cluster.session import ray_session

with ray_session(cpus=1):
    app(["tune", "scratch.yaml", "--out", "scratch"], standalone_mode=False)
    app(["evaluate", "scratch/best.yaml", "--out", "scratch"], standalone_mode=False)
    app(["evaluate", "fine.yaml", "--out", "fine"], standalone_mode=False)
"""


def write_flagged(path, n_baselines=6):
    """These users flag a guard channel on each side of a transmitter, which the shipped model doesn't."""
    rng = np.random.default_rng(0)
    visibilities = rng.normal(size=(n_baselines, 64, 256, 2)).astype(np.float32).view(np.complex64)
    flags = np.zeros(visibilities.shape, bool)
    for baseline in range(n_baselines):
        for channel in rng.choice(np.arange(10, 250, 20), 5, replace=False):
            visibilities[baseline, :, channel] += 20
            flags[baseline, :, channel - 1 : channel + 2] = True
    rows = [(0, baseline + 1, sample) for baseline in range(n_baselines) for sample in range(64)]
    return write_uvh5(path, visibilities.reshape(-1, 256, 1), flags.reshape(-1, 256, 1), rows)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compact")
    (folder / "scratch.yaml").write_text(FROM_SCRATCH)
    (folder / "fine.yaml").write_text(FINE_TUNE)
    write_flagged(folder / "flagged.uvh5")
    with Network() as network:
        network.python(SCRIPT, cwd=folder)
    return folder


def f1_scores(path):
    return {(row["method"], row["data"]): row["f1"] for row in pq.read_table(path).to_pylist()}


def test_the_tuned_recipe_trains_a_model_that_beats_aoflagger(folder):
    f1 = f1_scores(folder / "scratch/evaluation/scores.parquet")
    assert f1["This model", "HERA benchmark, visibilities"] > 0.8 > f1["AOFlagger, default", "HERA benchmark"]
    assert Weights.load(load_model(str(folder / "scratch"))).readouts["power"].b_first.shape == (8,)


def test_the_ablation_trains_each_variant(folder):
    f1 = f1_scores(folder / "scratch/evaluation/ablation.parquet")
    variants = ("Whole", "No reservoir", "Spikes only", "All neurons fast")
    assert len({f1[variant, "Imagined telescopes"] for variant in variants}) == 4


def test_fine_tuning_learns_the_users_flags_and_leaves_the_other_readouts(folder):
    f1 = f1_scores(folder / "fine/evaluation/scores.parquet")
    assert (
        f1["Before fine-tuning", "Your held-out tiles"] < 0.6 < 0.95 < f1["This model", "Your held-out tiles"]
    )
    shipped, tuned = stored_model("lsm").tensors, load_model(str(folder / "fine")).tensors
    changed = {name.split(".")[0] for name in shipped if not np.array_equal(shipped[name], tuned[name])}
    assert changed == {"visibility"}


@pytest.mark.parametrize("name", ["compact_lsm.yaml", "compact_lsm_fine_tune.yaml"])
def test_the_shipped_recipes_load(name):
    assert isinstance(load_recipe(str(ROOT / "pipelines/shipped" / name))[1], Recipe)


def test_a_recipe_that_would_leave_a_readout_untrained_is_refused():
    with pytest.raises(UsageError, match="needs scenes"):
        validated(Recipe, {"pipeline": "compact_lsm", "data": {"hera": {}}}, "recipe")


@pytest.mark.parametrize(("name", "message"), [("one.uvh5", "only one"), ("absent.uvh5", "absent.uvh5")])
def test_files_that_cannot_be_trained_on_are_refused(tmp_path, name, message):
    write_flagged(tmp_path / "one.uvh5", n_baselines=1)
    data = {"flagged": {"files": [str(tmp_path / name)]}}
    recipe = Recipe(pipeline="compact_lsm", start_from="lsm", data=data)
    with pytest.raises(UsageError, match=message):
        make_sources(Job(str(tmp_path), str(tmp_path)), recipe.data)
