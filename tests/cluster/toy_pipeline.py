"""A straight line to learn, which logs what it does and can be made to hang, so that a test can kill it."""

import json
import time
from functools import partial
from pathlib import Path

import torch

from radioray.learning.schedule import Schedule
from radioray.learning.search_space import Search
from radioray.learning.torch_learner import TorchLearner
from radioray.settings import Strict

SLOPE, N_POINTS = 2.0, 64


class Recipe(Strict):
    training: Schedule = Schedule(epochs=4, learning_rate=0.1)
    offset: float = 0
    search: Search = Search(
        space={"offset": {"uniform": [-1, 1]}, "training.batch_size": {"choice": [8, 16]}},
        in_trials={"training.epochs": 3},
        trials=6,
        parallel=1,
        early_stopping=True,
    )


def line_learner(worker, offset=0.0, before_epoch=lambda epoch, module: None):
    """The line has no intercept, so the loss is least where `offset` is 0."""
    x = torch.linspace(-1, 1, N_POINTS).unsqueeze(1)
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(module.weight)

    def batches(epoch):
        before_epoch(epoch, module)
        return [x[indices] for indices in worker.batches(N_POINTS, 8, 0, epoch)]

    def loss(line, points):
        return (line(points) - SLOPE * points - offset).square().mean()

    return TorchLearner(module, worker, batches, loss, lambda line: {"val_loss": float(loss(line, x))})


def logged_learner(log, recipe, worker):
    return line_learner(worker, recipe.offset, partial(_log_and_hang, Path(log), recipe, worker))


def entries(log):
    return [json.loads(line) for line in Path(log).read_text().splitlines()] if Path(log).exists() else []


def _log_and_hang(log, recipe, worker, epoch, module):
    """Hangs in the third trial or epoch for as long as the file `hang` exists."""
    entry = {"rank": worker.rank, "epoch": epoch, "offset": recipe.offset, "weight": module.weight.item()}
    with log.open("a") as lines:
        print(json.dumps(entry), file=lines)
    progress = len({past["offset"] for past in entries(log)}) - 1 if recipe.offset else epoch
    while progress == 2 and log.with_name("hang").exists():
        time.sleep(0.1)
