"""The HERA set cut into the LSM's input patches, and a readout's learner on them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from radioray.extras import require
from radioray.flagging.paper.learner import Patches, readout_learner
from radioray.flagging.paper.machine import Machine
from radioray.flagging.paper.patches import input_levels, to_patches
from radioray.flagging.paper.reservoir import Reservoir
from radioray.formats.data_set import Arrays, read_parts
from radioray.learning.job import Job
from radioray.learning.loop import Learner, Worker
from radioray.recipes.data_sets import generate_parts
from radioray.recipes.hera_set import Split, hera_parts, read_hera
from radioray.recipes.lsm_flagging.recipe import Data, Recipe

Build = Callable[[Recipe, Worker], Learner]


def patch_parts(job: Job, data: Data, split: Split) -> list[str]:
    """Make a part of patches for each simulation. `patch` numbers a row among all of that simulation's."""
    sources, share = hera_parts(job, data.hera, split), getattr(data, f"{split}_share")
    settings = {"from": sources[0].split("/")[-2], "tier": data.tier, "share": share}
    return generate_parts(
        job, f"patches-{split}", settings, len(sources), partial(_part, sources, data, share)
    )


def prepare(job: Job, recipe: Recipe) -> Build:
    """Make the patches to train and validate on, and return what builds a learner of them on a worker."""
    require("rockpool")
    training, validation = (patch_parts(job, recipe.data, split) for split in ("train", "validation"))
    return partial(_learner, training, validation)


def _part(sources: list[str], data: Data, share: float, index: int) -> Arrays:
    visibilities, kinds = read_hera(sources[index], data.tier)
    levels = np.concatenate([to_patches(input_levels(baseline)) for baseline in visibilities])
    order = np.random.default_rng([data.hera.seed, index]).permutation(len(levels))
    chosen = np.sort(order[: max(round(share * len(levels)), 1)])
    all_kinds = np.concatenate([to_patches(baseline) for baseline in kinds])
    return {"patch": chosen, "levels": levels[chosen], "kinds": all_kinds[chosen]}


def _learner(train_urls: list[str], validation_urls: list[str], recipe: Recipe, worker: Worker) -> Learner:
    machine = Machine(recipe.model, Reservoir.draw(recipe.model), worker.device)
    training, validation = (
        Patches(arrays["levels"], arrays["kinds"] > 0)
        for arrays in map(read_parts, (train_urls, validation_urls))
    )
    most_bytes = recipe.data.states_gb * 1e9
    return readout_learner(machine, training, validation, recipe.training.batch_size, most_bytes, worker)
