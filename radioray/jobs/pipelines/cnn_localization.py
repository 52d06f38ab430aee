"""Brzycki et al.: CNNs that localize one or two signals in a 32 × 1024 frame."""

from functools import partial

from radioray.formats.model_folder import StoredModel, save_model
from radioray.jobs.pipelines.cnn_localization_frames import Feed, frame_parts, training_feed
from radioray.jobs.pipelines.cnn_localization_recipe import Recipe
from radioray.jobs.recipes import Job, require
from radioray.jobs.train import describe, train_learner
from radioray.learning.loop import Learner, Worker


def generate(recipe: Recipe, job: Job) -> str:
    splits = ("test",) if recipe.data.stream else ("train", "test")
    sets = [frame_parts(job, recipe.data, signals, split) for signals in (1, 2) for split in splits]
    return "\n".join(f"{len(urls)} parts in {urls[0].rpartition('/')[0]}" for urls in sets)


def train(recipe: Recipe, job: Job) -> str:
    require("tensorflow", "keras")
    feed = training_feed(job, recipe.data, recipe.model.signals)
    progress = train_learner(job, partial(build_learner, feed, recipe), recipe.training, "tensorflow")
    save_model(StoredModel("paper_cnn", recipe.model.model_dump(), progress.weights), job.out)
    return describe(progress, job)


def build_learner(feed: Feed, recipe: Recipe, worker: Worker) -> Learner:
    """TensorFlow is imported by the workers alone."""
    from radioray.detection.paper.learner import KerasLearner

    model, share = recipe.model, (recipe.model.regime, recipe.training.batch_size, worker)
    batches, validation = partial(feed.training, *share), partial(feed.validation, *share)
    return KerasLearner(model.architecture, model.signals, model.seed, worker, batches, validation)
