"""The compact flagger's recipe, and the learner that it describes."""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from radioray.errors import UsageError
from radioray.flagging.compact import training
from radioray.flagging.compact.network import Network
from radioray.flagging.compact.settings import ReadoutSettings, ReservoirSettings
from radioray.learning.loop import Tensors, Worker
from radioray.learning.schedule import Schedule
from radioray.learning.search_space import Search
from radioray.learning.torch_learner import TorchLearner
from radioray.models import stored_model
from radioray.recipes.compact_lsm.data import DataSettings, Sources, Split, examples
from radioray.settings import Strict


class Evaluation(Strict):
    aoflagger: bool = Field(True, description="Score AOFlagger on the HERA test set too.")
    ablation_seeds: int = Field(0, ge=0, description="Trainings of each variant in the ablation.")
    in_ablation: dict[str, Any] = Field(default_factory=dict, description="Settings that hold in those only.")


class Recipe(Strict):
    pipeline: Literal["compact_lsm"]
    seed: int = Field(0, ge=0)
    start_from: str | None = Field(
        None, description="lsm or a model folder to fine-tune. It keeps its sizes."
    )
    data: DataSettings
    reservoir: ReservoirSettings = ReservoirSettings()
    readout: ReadoutSettings = ReadoutSettings()
    training: Schedule = Schedule(epochs=10, batch_size=4096, learning_rate=1e-3, decay="cosine")
    search: Search = Search()
    evaluation: Evaluation = Evaluation()

    @model_validator(mode="after")
    def _trains_every_readout(self) -> Self:
        if not (self.data.hera or self.data.scenes or self.data.flagged):
            raise ValueError("data needs at least one of hera, scenes and flagged")
        if not (self.start_from or self.data.scenes):
            raise ValueError("without start_from, data needs scenes, or the model couldn't flag filterbanks")
        if self.start_from and self.evaluation.ablation_seeds:
            raise ValueError("an ablation trains from scratch, so it can't go with start_from")
        return self


def initial_network(recipe: Recipe) -> Network:
    if recipe.start_from is None:
        from radioray.flagging.compact.reservoir import build_reservoir, reservoir_tensors

        reservoir = reservoir_tensors(build_reservoir(recipe.reservoir))
        readouts = training.random_readouts(recipe.readout, len(reservoir.bias), recipe.seed)
        return Network(reservoir, readouts, recipe.readout.threshold)
    model = stored_model(recipe.start_from)
    if model is None:
        raise UsageError(f"start_from: {recipe.start_from} has no weights")
    return Network.load(model)._replace(threshold=recipe.readout.threshold)


def trained_network(initial: Network, weights: Tensors) -> Network:
    return initial._replace(readouts=training.trained_readouts(weights))


def sample_sources(
    recipe: Recipe, network: Network, sources: dict[Split, Sources], worker: Worker
) -> dict[Split, training.Batch]:
    """Pick this worker's share of the pixels, with the reservoir's states, on its device."""
    samples = {}
    for split, found in sources.items():
        mine = examples(found.for_worker(worker.rank, worker.count), recipe.data)
        picked = training.sample_pixels(mine, network.reservoir, recipe.seed)
        samples[split] = {mode: rows.to(worker.device) for mode, rows in picked.items()}
    return samples


def build_learner(sources: dict[Split, Sources], recipe: Recipe, worker: Worker) -> TorchLearner:
    network = initial_network(recipe)
    return learner_on(sample_sources(recipe, network, sources, worker), network, recipe, worker)


def learner_on(
    samples: dict[Split, training.Batch], network: Network, recipe: Recipe, worker: Worker
) -> TorchLearner:
    batch_size = max(recipe.training.batch_size // worker.count, 1)
    n_steps = max(training.fewest_rows(samples["train"], worker.count) // batch_size, 1)
    return TorchLearner(
        training.Readouts(network.readouts, recipe.readout),
        worker,
        batches=lambda epoch: training.draw_batches(
            samples["train"], batch_size, n_steps, np.random.default_rng([recipe.seed, worker.rank, epoch])
        ),
        loss=training.loss,
        validate=partial(training.validate, samples=samples["validation"], threshold=network.threshold),
    )
