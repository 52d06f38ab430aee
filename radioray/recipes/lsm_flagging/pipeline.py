"""Pritchard et al.: a liquid state machine that flags interference in simulated HERA spectrograms."""

from functools import partial
from typing import get_args

from radioray.cluster.train import describe, train_learner
from radioray.flagging.paper.machine import as_stored
from radioray.learning.job import Job
from radioray.recipes.hera_set import Split, hera_parts
from radioray.recipes.lsm_flagging.patches import patch_parts, prepare
from radioray.recipes.lsm_flagging.recipe import Recipe
from radioray.recipes.lsm_flagging.scores import compare
from radioray.storage import stores
from radioray.storage.model_folder import save_model


def generate(recipe: Recipe, job: Job) -> str:
    sets = [hera_parts(job, recipe.data.hera, split) for split in get_args(Split)]
    sets += [patch_parts(job, recipe.data, split) for split in get_args(Split)]
    return "\n".join(f"{len(urls)} parts in {urls[0].rpartition('/')[0]}" for urls in sets)


def train(recipe: Recipe, job: Job) -> str:
    progress = train_learner(job, partial(prepare(job, recipe), recipe), recipe.training)
    save_model(as_stored(recipe.model, progress.weights), job.out)
    return describe(progress, job)


def tune(recipe: Recipe, job: Job) -> str:
    from radioray.cluster.tune import tune_learner

    return tune_learner(job, recipe, partial(prepare, job), "val_f1")


def evaluate(recipe: Recipe, job: Job) -> str:
    if not stores.exists(f"{job.out}/model.json"):
        train(recipe, job)
    return compare(recipe, job)
