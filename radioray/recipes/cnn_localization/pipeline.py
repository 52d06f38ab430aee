"""Brzycki et al.: CNNs that localize one or two signals in a 32 × 1024 frame."""

import logging
import math
from dataclasses import replace
from functools import partial

from radioray.cluster.train import describe, train_learner
from radioray.extras import require
from radioray.learning.job import Job
from radioray.learning.loop import Learner, Worker
from radioray.recipes.cnn_localization.frames import Feed, frame_parts, training_feed
from radioray.recipes.cnn_localization.recipe import Recipe
from radioray.recipes.cnn_localization.scores import compare
from radioray.storage import stores
from radioray.storage.model_folder import StoredModel, save_model
from radioray.synthesis.paper_frames import N_CHANNELS, Split


def generate(recipe: Recipe, job: Job) -> str:
    splits: list[Split] = ["test"] if recipe.data.stream else ["train", "test"]
    sets = [frame_parts(job, recipe.data, signals, split) for signals in (1, 2) for split in splits]
    return "\n".join(f"{len(urls)} parts in {urls[0].rpartition('/')[0]}" for urls in sets)


def train(recipe: Recipe, job: Job) -> str:
    progress = train_learner(job, partial(_prepare(job, recipe), recipe), recipe.training, "tensorflow")
    error_channels = N_CHANNELS * math.sqrt(progress.best["val_loss"])
    config = {**recipe.model.model_dump(), "error_channels": error_channels}
    save_model(StoredModel("paper_cnn", config, progress.weights), job.out)
    return f"RMS error on the validation frames: {error_channels:.1f} channels.\n{describe(progress, job)}"


def tune(recipe: Recipe, job: Job) -> str:
    from radioray.cluster.tune import tune_learner

    return tune_learner(job, recipe, partial(_prepare, job), "val_loss")


def evaluate(recipe: Recipe, job: Job) -> str:
    """Score the recipe's own model, in `job.out`, beside those in `models/` there, training any that lack."""
    if "turboseti" in recipe.evaluation.peers:
        require("turbo_seti")
    folders = {model: f"{job.out}/models/{model.name}" for model in recipe.evaluation.models}
    folders[recipe.model] = job.out
    for model, folder in folders.items():
        if not stores.exists(f"{folder}/model.json"):
            logging.getLogger(__name__).info("Training %s", model.name)
            train(recipe.model_copy(update={"model": model}), replace(job, out=folder))
    return compare(recipe, job, folders)


def _prepare(job: Job, recipe: Recipe) -> partial[Learner]:
    require("tensorflow", "keras")
    return partial(build_learner, training_feed(job, recipe.data, recipe.model.signals))


def build_learner(feed: Feed, recipe: Recipe, worker: Worker) -> Learner:
    from radioray.detection.paper.learner import KerasLearner

    model, share = recipe.model, (recipe.model.regime, recipe.training.batch_size, worker)
    batches, validation = partial(feed.training, *share), partial(feed.validation, *share)
    return KerasLearner(model.architecture, model.signals, model.seed, worker, batches, validation)
