"""What is settled before Ray starts, and the data sets that are found again after."""

import contextlib
import importlib.util
from pathlib import Path

import numpy as np
import pytest

from radioray.errors import UsageError
from radioray.formats.data_set import read_parts
from radioray.learning.job import Job
from radioray.learning.search_space import with_settings
from radioray.recipes import commands, data_sets
from radioray.recipes.commands import load_recipe, run_recipe
from radioray.recipes.lsm_flagging import pipeline as lsm_flagging
from radioray.storage import stores

RECIPES = sorted(Path(__file__).parents[2].glob("pipelines/*/*.yaml"))
LSM = "pipeline: lsm_flagging\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command on a recipe's text, up to the point where its work would begin."""
    monkeypatch.setattr(commands, "ray_session", lambda *_: contextlib.nullcontext())

    def run(command, text):
        (tmp_path / "recipe.yaml").write_text(text)
        return run_recipe(command, str(tmp_path / "recipe.yaml"), str(tmp_path / "out"))

    for command in ("train", "evaluate"):
        monkeypatch.setattr(lsm_flagging, command, lambda recipe, job: "ran")
    return run


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_recipe_loads_and_its_search_names_real_settings(path):
    _, recipe = load_recipe(str(path))
    if search := getattr(recipe, "search", None):
        extremes = {key: values.extremes[-1] for key, values in search.space.items()}
        assert with_settings(recipe, search.in_trials | search.combinations()[-1] | extremes).search == search


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("train", "pipeline: lsm", "unknown pipeline 'lsm'; choose from .*lsm_flagging"),
        ("train", "pipeline: lsm_flagging_recipe", "unknown pipeline"),
        ("train", "pipline: lsm_flagging", "pipeline"),
        ("train", LSM + "model: {exposur: 4}", "did you mean 'exposure'"),
        ("train", LSM + "search: {space: {model.sparsity: {uniform: [1, 0]}}}", "low to high"),
        ("tune", LSM, "nothing to tune"),
        ("tune", LSM + "search: {space: {model.sparsty: {uniform: [0, 1]}}}", "did you mean 'sparsity'"),
        ("tune", LSM + "search: {space: {model.sparsity: {uniform: [0, 2]}}}", "less than or equal to 1"),
        ("tune", LSM + "search: {space: {model.neurons: {uniform: [200, 400]}}}", "model.neurons"),
        ("tune", LSM + "search: {space: {data.train_share: {uniform: [0.1, 1]}}}", "for_each"),
    ],
)
def test_a_mistake_in_a_recipe_is_named_and_nothing_is_written(run, tmp_path, command, text, message):
    with pytest.raises(UsageError, match=message):
        run(command, text)
    assert not (tmp_path / "out").exists()


def test_a_folder_keeps_the_model_of_one_recipe_but_may_evaluate_it_in_other_ways(run, tmp_path):
    run("train", LSM + "model: {exposure: 2}")  # This one made nothing.
    run("train", LSM + "model: {exposure: 4}")
    (tmp_path / "out/model.json").touch()
    assert run("evaluate", LSM + "model: {exposure: 4}\nevaluation: {seeds: 1}") == "ran"
    with pytest.raises(UsageError, match=r"model\.exposure was 4, and is now 8"):
        run("train", LSM + "model: {exposure: 8}")


def test_a_folder_that_holds_something_else_is_refused(run, tmp_path):
    stores.write_atomic(f"{tmp_path}/out/model.json", b"someone's")
    with pytest.raises(UsageError, match="already holds something else"):
        run("train", LSM)


def test_a_password_in_a_recipe_is_not_recorded(run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        importlib.import_module("radioray.recipes.cnn_localization.pipeline"), "train", lambda *_: ""
    )
    run("train", "pipeline: cnn_localization\ndata: {noise_from: 'sftp://me:secret@archive.invalid/a.h5'}")
    assert "sftp://archive.invalid/a.h5" in (tmp_path / "out/recipe.json").read_text()


def test_a_missing_library_is_named_with_its_extra(run, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"needs tensorflow: pip install 'radioray\[paper\]'"):
        run("train", "pipeline: cnn_localization")


def test_only_the_missing_parts_of_a_data_set_are_made(monkeypatch, tmp_path):
    monkeypatch.setattr(data_sets, "map_items", map)
    job, made = Job("", f"memory://{tmp_path.name}"), []

    def make(index):
        made.append(index)
        return {"name": np.array([f"#{index}"]), "mask": np.eye(3, dtype=bool)[None, index : index + 1]}

    urls = data_sets.generate_parts(job, "set", {"seed": 1}, 3, make)
    stores.remove(urls[1])
    assert data_sets.generate_parts(job, "set", {"seed": 1}, 3, make) == urls
    assert made == [0, 1, 2, 1]
    assert read_parts(urls)["name"].tolist() == ["#0", "#1", "#2"]
    np.testing.assert_array_equal(read_parts(urls)["mask"], np.eye(3, dtype=bool)[:, None], strict=True)
    assert not set(data_sets.generate_parts(job, "set", {"seed": 2}, 3, make)) & set(urls)
