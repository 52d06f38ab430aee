"""Train the default detector's CNN on the stamps that the cascade cuts from realistic scenes."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import torch
from pydantic import Field

from radioray.cluster.train import describe, train_learner
from radioray.detection.classify.network import StampCNN, mirrored, stamp_loss
from radioray.formats.data_set import read_parts
from radioray.learning.job import Job
from radioray.learning.loop import Worker
from radioray.learning.schedule import Schedule
from radioray.learning.torch_learner import TorchLearner
from radioray.recipes.data_sets import generate_parts
from radioray.recipes.stamp_cnn.data import Scenes, Split, make_part
from radioray.recipes.stamp_cnn.scores import compare
from radioray.settings import Strict
from radioray.storage import stores
from radioray.storage.model_folder import StoredModel, load_model, save_model

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Model(Strict):
    width: int = Field(12, ge=1, description="Filters in the first layer.")
    min_score: float = Field(0.3, ge=0, le=1, description="A track that scores lower is no hit.")


class Evaluation(Strict):
    parts: int = Field(4, ge=1)


class Recipe(Strict):
    pipeline: Literal["stamp_cnn"]
    scenes: Scenes
    train_parts: int = Field(ge=1)
    validation_parts: int = Field(ge=1)
    model: Model = Model()
    training: Schedule = Schedule()
    evaluation: Evaluation = Evaluation()


def generate(recipe: Recipe, job: Job) -> str:
    return "\n".join(f"{len(urls)} parts in {urls[0].rpartition('/')[0]}" for urls in _parts(recipe, job))


def train(recipe: Recipe, job: Job) -> str:
    train_urls, validation_urls = _parts(recipe, job)
    progress = train_learner(job, partial(_learner, recipe, train_urls, validation_urls), recipe.training)
    save_model(StoredModel("stamp_cnn", recipe.model.model_dump(), progress.weights), job.out)
    return describe(progress, job)


def evaluate(recipe: Recipe, job: Job) -> str:
    if not stores.exists(f"{job.out}/model.json"):
        train(recipe, job)
    return compare(recipe.scenes, recipe.evaluation.parts, load_model(job.out), job.out)


def _parts(recipe: Recipe, job: Job) -> list[list[str]]:
    sizes: dict[Split, int] = {"train": recipe.train_parts, "validation": recipe.validation_parts}
    return [
        generate_parts(job, f"stamps-{split}", recipe.scenes, size, partial(make_part, recipe.scenes, split))
        for split, size in sizes.items()
    ]


def _learner(
    recipe: Recipe, train_urls: list[str], validation_urls: list[str], worker: Worker
) -> TorchLearner:
    def load(urls: list[str]) -> Batch:
        arrays = read_parts(urls)
        stamps, features, labels = (arrays[name] for name in ("stamps", "features", "labels"))
        return tuple(torch.tensor(array, device=worker.device) for array in (stamps, features, labels))  # type: ignore[return-value]

    def batches(epoch: int) -> Iterator[Batch]:
        order = worker.batches(len(labels), recipe.training.batch_size, recipe.scenes.seed, epoch)
        for step, chosen in enumerate(order):
            yield mirrored(stamps[chosen], step), features[chosen], labels[chosen]

    (stamps, features, labels), validation = load(train_urls), load(validation_urls)
    torch.manual_seed(recipe.scenes.seed)
    return TorchLearner(
        StampCNN(recipe.model.width),
        worker,
        batches,
        lambda network, batch: stamp_loss(network, *batch),
        lambda network: {"val_loss": float(stamp_loss(network, *validation))},
        weight_decay=0.02,
    )
