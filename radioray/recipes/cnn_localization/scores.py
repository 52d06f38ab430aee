"""The CNN paper's table and box plots of error by S/N, for its models and their peers."""

import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from radioray.cluster.train import has_gpus
from radioray.formats.data_set import read_part
from radioray.learning.curves import png
from radioray.learning.job import Job, write_rows
from radioray.recipes.cnn_localization import peers
from radioray.recipes.cnn_localization.frames import PART_FRAMES, frame_parts
from radioray.recipes.cnn_localization.recipe import Model, Recipe
from radioray.recipes.results import measure_once
from radioray.storage import stores
from radioray.storage.model_folder import load_model
from radioray.synthesis.paper_frames import LEVELS_DB, N_CHANNELS
from radioray.text_tables import Row, markdown

# From frames and their true lines to channels [frame, signal, (start, end)].
Locate = Callable[[np.ndarray, np.ndarray], np.ndarray]

PEERS: dict[str, dict[str, peers.Search]] = {
    "turboseti": {"turboSETI": peers.turboseti_hits},
    "radioray": {
        "radioray": peers.radioray_hits,
        "radioray, best track": partial(
            peers.radioray_hits, min_snr=peers.ANY_TRACK_SNR, detector="dedoppler"
        ),
    },
}
# The mean distance between two channels drawn at random.
GUESS_CHANNELS = N_CHANNELS / 3
LEGEND = (
    "Median error in channels, over the frames in which every signal got a hit; in brackets, the share of "
    f"such frames where it is not all of them. A guess is {GUESS_CHANNELS:.0f} channels out."
)


def compare(recipe: Recipe, job: Job, folders: dict[Model, str]) -> str:
    """Score the trained models in `folders` and their peers, and write the table and the plots."""
    frames, table = [], []
    for signals in sorted({model.signals for model in folders}):
        urls = frame_parts(job, recipe.data, signals, "test")
        for method, (locate, n_frames, gpu) in _methods(recipe, folders, signals).items():
            tasks = _tasks(f"{method} {signals}", locate, urls, n_frames, gpu)
            parts = measure_once(f"{job.out}/evaluation/runs", tasks, gpus=int(gpu))
            rows = [{"signals": signals, "method": method, **row} for part in parts for row in part["frames"]]
            table.append(_summary(rows, sum(part["seconds"] for part in parts)))
            frames += rows
    write_rows(f"{job.out}/evaluation/errors.parquet", frames)
    stores.write_atomic(f"{job.out}/evaluation/errors.png", _box_plots(frames))
    text = f"{markdown(table)}\n\n{LEGEND}\n"
    stores.write_atomic(f"{job.out}/evaluation/errors.md", text.encode())
    return f"{text}Errors and box plots: {job.out}/evaluation"


def _methods(recipe: Recipe, folders: dict[Model, str], signals: int) -> dict[str, tuple[Locate, int, bool]]:
    """List each method, the number of test frames that it is given, and whether it runs on a GPU."""
    n_frames, gpu = recipe.data.test_frames, has_gpus()
    methods: dict[str, tuple[Locate, int, bool]] = {
        model.name: (partial(_cnn_located, folder, gpu), n_frames, gpu)
        for model, folder in folders.items()
        if model.signals == signals
    }
    for peer in recipe.evaluation.peers:
        limit = (peer == "turboseti" and recipe.evaluation.turboseti_frames) or n_frames
        for name, search in PEERS[peer].items():
            methods[name] = partial(peers.located, search), min(limit, n_frames), False
    return methods


def _cnn_located(folder: str, gpu: bool, frames: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return _locator(folder, "cuda" if gpu else "cpu")(frames)


@lru_cache(maxsize=1)
def _locator(folder: str, device: str) -> Callable[[np.ndarray], np.ndarray]:
    from radioray.detection.paper.networks import build_locator

    model = load_model(folder)
    return build_locator(model.config["architecture"], model.config["signals"], model.tensors, device)


def _tasks(
    name: str, locate: Locate, urls: list[str], n_frames: int, gpu: bool
) -> dict[str, Callable[[], Any]]:
    clock = time.perf_counter if gpu else time.process_time
    firsts = range(0, n_frames, PART_FRAMES)
    counts = [min(n_frames - first, PART_FRAMES) for first in firsts]
    return {
        f"{name} {first} {count}": partial(_score_part, locate, url, count, clock)
        for url, first, count in zip(urls, firsts, counts, strict=False)
    }


def _score_part(locate: Locate, url: str, n_frames: int, clock: Callable[[], float]) -> dict[str, Any]:
    part = {name: array[:n_frames] for name, array in read_part(url).items()}
    truth = part["labels"].reshape(n_frames, -1, 2)
    # Loading and compiling, for frames of every S/N, are not part of the rate.
    locate(part["frame"][: len(LEVELS_DB)], truth[: len(LEVELS_DB)])
    started_s = clock()
    squares = (locate(part["frame"], truth) - truth) ** 2
    seconds = clock() - started_s
    columns = {
        "index": part["index"],
        "snr_db": part["snr_db"],
        "error": np.sqrt(squares.mean(axis=(1, 2))),
        "drifting_error": np.sqrt(squares[:, 0].mean(axis=1)),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {"seconds": seconds, "frames": [dict(zip(columns, row, strict=True)) for row in rows]}


def _by_level(rows: list[Row]) -> list[np.ndarray]:
    return [np.array([row["error"] for row in rows if row["snr_db"] == level]) for level in LEVELS_DB]


def _summary(rows: list[Row], seconds: float) -> Row:
    cells = {f"{level} dB": _median(errors) for level, errors in zip(LEVELS_DB, _by_level(rows), strict=True)}
    heading = {"signals": rows[0]["signals"], "method": rows[0]["method"], "frames": len(rows)}
    return {**heading, **cells, "frames/s": len(rows) / seconds}


def _median(errors: np.ndarray) -> str:
    found = np.isfinite(errors)
    if not found.any():
        return "none found"
    share = "" if found.all() else f" ({np.floor(1000 * found.mean()) / 10:g}%)"
    return f"{np.median(errors[found]):.3g}{share}"


def _box_plots(frames: list[Row]) -> bytes:
    tasks = sorted({row["signals"] for row in frames})
    figure = Figure(figsize=(11, 4.5 * len(tasks)), layout="constrained")
    for axes, signals in zip(figure.subplots(len(tasks), squeeze=False)[:, 0], tasks, strict=True):
        _draw_boxes(axes, [row for row in frames if row["signals"] == signals])
        axes.axhline(GUESS_CHANNELS, color="gray", linestyle=":", label="a guess")
        axes.set(
            title=("One signal", "Two signals")[signals - 1], yscale="log", ylabel="RMS error (channels)"
        )
        axes.set(xlabel="S/N of the drifting signal (dB)", xticks=LEVELS_DB, xlim=(-2.5, 27.5))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return png(figure)


def _draw_boxes(axes: Any, rows: list[Row]) -> None:
    methods = list(dict.fromkeys(row["method"] for row in rows))
    width_db = 4 / len(methods)
    for number, method in enumerate(methods):
        levels = _by_level([row for row in rows if row["method"] == method])
        axes.boxplot(
            [errors[np.isfinite(errors)] for errors in levels],
            positions=LEVELS_DB - 2 + (number + 0.5) * width_db,
            widths=0.8 * width_db,
            manage_ticks=False,
            patch_artist=True,
            label=method,
            boxprops={"facecolor": f"C{number}"},
            medianprops={"color": "black"},
            flierprops={"marker": ".", "markersize": 2, "markeredgecolor": f"C{number}"},
        )
