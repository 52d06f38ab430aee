import numpy as np
import pytest
import torch

from radioray.learning.importance import importances
from radioray.learning.loop import TrainingState, Worker, fit, run_epochs
from radioray.learning.schedule import Schedule
from tests.cluster.toy_pipeline import SLOPE, line_learner

PAPER = Schedule(learning_rate=1, factor=0.1, patience=5, stop_patience=10)


@pytest.mark.parametrize(("flat", "rate"), [(0, 1), (4, 1), (5, 0.1), (9, 0.1), (10, None)])
def test_the_rate_falls_after_five_flat_epochs_and_training_stops_after_ten(flat, rate):
    assert PAPER.next_rate([3, 2, *[2] * flat]) == pytest.approx(rate)


def test_an_improvement_keeps_the_lowered_rate_and_restarts_the_count():
    assert PAPER.next_rate([2, *[2] * 9, 1, *[1] * 4]) == pytest.approx(0.1)


def test_training_that_has_diverged_stops():
    assert PAPER.next_rate([2, np.nan]) is None


def test_cosine_decay_halves_the_rate_half_way_and_ends_with_the_epochs():
    schedule = Schedule(epochs=4, learning_rate=1, decay="cosine")
    assert [schedule.next_rate([1] * done) for done in (0, 2, 4)] == [1, pytest.approx(0.5), None]


@pytest.mark.parametrize(("n_examples", "batch_size", "count"), [(100, 32, 1), (101, 8, 3), (7, 2, 4)])
def test_workers_share_out_every_example_once_in_equally_many_steps(n_examples, batch_size, count):
    shares = [Worker(rank, count).batches(n_examples, batch_size, 0, 0) for rank in range(count)]
    assert len({len(share) for share in shares}) == 1
    assert all(len(step) for share in shares for step in share)
    assert sorted(np.concatenate([step for share in shares for step in share])) == list(range(n_examples))


def test_a_restored_learner_ends_exactly_where_an_undisturbed_one_does():
    schedule = Schedule(epochs=6, learning_rate=0.1)
    undisturbed = fit(line_learner(Worker()), schedule)
    first, second, progress = line_learner(Worker()), line_learner(Worker()), TrainingState()
    next(run_epochs(first, schedule, progress))
    second.restore(first.weights(), first.optimizer_state())
    list(run_epochs(second, schedule, progress))
    assert progress.weights["weight"] == undisturbed.weights["weight"] == pytest.approx(SLOPE, abs=0.2)


def test_the_weights_kept_are_those_of_the_best_epoch():
    learner, progress = line_learner(Worker()), TrainingState()
    epochs = run_epochs(learner, Schedule(epochs=2, learning_rate=0.1), progress)
    next(epochs)
    good = learner.weights()["weight"]
    torch.nn.init.constant_(learner.module.weight, 100)
    next(epochs)
    assert (progress.best["epoch"], progress.weights["weight"]) == (1, good)


def test_importance_is_each_settings_share_of_the_variance():
    points = np.random.default_rng(0).random((200, 3))
    assert importances(points, points @ [2, 1, 0]) == pytest.approx([0.8, 0.2, 0], abs=0.06)
    assert not importances(points, np.ones(200)).any()
