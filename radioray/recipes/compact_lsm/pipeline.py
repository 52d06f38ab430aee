"""The compact flagger's pipeline: the shipped model's training, and fine-tuning on users' own flags."""

from functools import partial

from radioray.cluster.train import describe, train_learner
from radioray.learning.job import Job
from radioray.recipes.compact_lsm.data import make_sources, make_test_sources
from radioray.recipes.compact_lsm.evaluation import evaluate_model
from radioray.recipes.compact_lsm.learner import (
    Recipe,
    build_learner,
    initial_network,
    trained_network,
)
from radioray.storage import stores
from radioray.storage.model_folder import load_model, save_model

__all__ = ["Recipe", "evaluate", "generate", "train", "tune"]


def generate(recipe: Recipe, job: Job) -> str:
    """Make the data sets that are missing."""
    splits = [*make_sources(job, recipe.data).values(), make_test_sources(job, recipe.data)]
    n_parts = sum(len(split.hera) + len(split.scenes) for split in splits)
    return f"{n_parts} parts in {job.data}"


def train(recipe: Recipe, job: Job) -> str:
    """Train the readouts, and save the model in `job.out`."""
    initial = initial_network(recipe)
    build = partial(build_learner, make_sources(job, recipe.data), recipe)
    progress = train_learner(job, build, recipe.training)
    save_model(trained_network(initial, progress.weights).stored(), job.out)
    return describe(progress, job)


def tune(recipe: Recipe, job: Job) -> str:
    """Search for the settings with the best F1 on the validation pixels."""
    from radioray.cluster.tune import tune_learner

    initial_network(recipe)  # a model that can't be read fails here, and not in every trial
    return tune_learner(
        job, recipe, lambda trial: partial(build_learner, make_sources(job, trial.data)), "val_f1"
    )


def evaluate(recipe: Recipe, job: Job) -> str:
    """Score the model in `job.out`, which is trained first if it isn't there."""
    if not stores.exists(f"{job.out}/model.json"):
        train(recipe, job)
    return evaluate_model(load_model(job.out), recipe, job)
