import hashlib
import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from radioray.errors import UsageError
from radioray.formats.data_set import read_parts
from radioray.formats.writer import write_filterbank
from radioray.learning.job import Job
from radioray.learning.loop import Worker
from radioray.recipes import data_sets
from radioray.recipes.cnn_localization import peers
from radioray.recipes.cnn_localization.frames import frame_parts, training_feed
from radioray.recipes.cnn_localization.pipeline import build_learner
from radioray.recipes.cnn_localization.recipe import Data
from radioray.synthesis.paper_frames import frame_spectrogram
from tests.network import Network

RECIPE = """
pipeline: cnn_localization
data: {train_frames: 144, validation_share: 0.125, test_frames: 24}
model: {architecture: baseline, regime: bright}
training: {epochs: 2, batch_size: 4}
evaluation: {models: [], turboseti_frames: 12}
"""
SCRIPT = """
import os, runpy, sys
from functools import partial
from radioray.cli.main import app
from radioray.recipes.cnn_localization import pipeline

pipeline.build_learner = partial(runpy.run_path(sys.argv[1])["watched_learner"], os.getcwd())
app(["evaluate", "recipe.yaml", "--out", "out", "--workers", "2", "--cpus", "2"])
"""


def watched_learner(folder, feed, recipe, worker):
    """The pipeline's learner, which also notes the labels that it trains on and the weights that result."""
    learner = build_learner(feed, recipe, worker)
    run_epoch, train, seen = learner.run_epoch, learner._train, []

    def watched_epoch(epoch, rate):
        seen.clear()
        metrics = run_epoch(epoch, rate)
        weights = hashlib.sha256(b"".join(map(bytes, learner.weights().values()))).hexdigest()
        Path(folder, f"{epoch}-{worker.rank}.json").write_text(
            json.dumps({"weights": weights, "labels": seen})
        )
        return metrics

    learner._train = lambda frames, labels: seen.extend(labels.numpy().tolist()) or train(frames, labels)
    learner.run_epoch = watched_epoch
    return learner


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cnn")
    (folder / "recipe.yaml").write_text(RECIPE)
    with Network() as network:
        network.python(SCRIPT, __file__, cwd=folder)
    return folder


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(data_sets, "map_items", map)
    return Job("", str(tmp_path))


def noted(folder, epoch, key):
    return [json.loads((folder / f"{epoch}-{rank}.json").read_text())[key] for rank in (0, 1)]


def test_two_workers_weights_change_and_stay_equal(folder):
    first, second = (set(noted(folder, epoch, "weights")) for epoch in (0, 1))
    assert len(first) == len(second) == 1
    assert first != second


def test_each_worker_sees_its_own_half_of_the_bright_training_frames(folder):
    stored = read_parts([str(part) for part in folder.glob("out/data/one-signal-train-*/*.parquet")])
    expected = stored["labels"][(stored["index"] >= 18) & (stored["snr_db"] >= 10)].tolist()
    first, second = noted(folder, 0, "labels")
    assert len(first) == len(second)
    assert sorted(first + second) == sorted(expected)


def test_evaluation_gives_every_methods_errors_on_the_test_frames(folder):
    rows = pq.read_table(folder / "out/evaluation/errors.parquet").to_pylist()
    bright = {row["method"]: [] for row in rows}
    for row in (row for row in rows if row["snr_db"] >= 20):
        bright[row["method"]].append(row["error"])
    assert np.median(bright["radioray"]) < 1
    assert np.median(bright["turboSETI"]) < 10
    assert np.median(bright["baseline-bright-1"]) < 341
    assert (folder / "out/evaluation/errors.png").read_bytes().startswith(b"\x89PNG")


def test_streaming_starts_with_the_stored_frames_and_goes_on_to_new_ones(job):
    def labels(stream, epoch):
        feed = training_feed(job, Data(train_frames=300, stream=stream), signals=1)
        batches = feed.training("full", 32, Worker(), epoch)
        return [(*label, frame.sum()) for batch in batches for frame, label in zip(*batch, strict=True)]

    assert labels(True, 0) == labels(False, 0) != labels(False, 1)
    assert sorted(labels(False, 0)) == sorted(labels(False, 1))
    assert not set(labels(True, 0)) & set(labels(True, 1))


def test_noise_means_come_from_the_users_observation(job, tmp_path):
    pixels = np.random.default_rng(0).chisquare(8, (40, 2048)) / 8 * np.repeat([10, 70], 1024)
    write_filterbank(frame_spectrogram(pixels), tmp_path / "mine.fil")
    parts = partial(frame_parts, job, signals=1, split="test")
    made = read_parts(parts(Data(test_frames=60, noise_from=str(tmp_path / "mine.fil"))))
    assert set(made["frame"][made["snr_db"] == 0].mean(axis=(1, 2)).round(-1)) == {10, 70}
    with pytest.raises(UsageError, match=r"noise_from.*absent\.fil"):
        parts(Data(noise_from=str(tmp_path / "absent.fil")))


def test_a_peers_strongest_hits_are_matched_with_the_signals_and_a_miss_is_nan():
    geometry = frame_spectrogram(np.ones((32, 1024))).geometry
    steady, drifting, weak = (
        (geometry.frequency_mhz(start), shift / 32 * geometry.unit_drift_hz_s, snr)
        for start, shift, snr in ((700, 0, 300), (100, 320, 20), (5, 0, 11))
    )
    hits, truth = iter([[weak, steady, drifting], [steady]]), np.array([[(101, 421), (701, 701)]] * 2)
    found = peers.located(lambda frame: np.array(next(hits)), np.ones((2, 32, 1024)), truth)
    np.testing.assert_allclose(found, [[(100, 420), (700, 700)], [(np.nan, np.nan), (700, 700)]])
