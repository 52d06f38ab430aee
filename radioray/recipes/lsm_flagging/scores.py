"""The LSM paper's tables and picture, with its machines beside their peers on the same test patches."""

import time
from collections.abc import Callable
from functools import partial, reduce
from operator import add

import numpy as np

from radioray.cluster.train import has_gpus
from radioray.extras import require
from radioray.flagging import peers
from radioray.flagging.metrics import Tally
from radioray.flagging.paper.machine import Machine, as_stored
from radioray.flagging.paper.patches import from_patches, input_levels, to_patches
from radioray.flagging.paper.picture import flags_png
from radioray.flagging.paper.settings import MachineSettings
from radioray.formats.data_set import read_part
from radioray.learning.job import Job, write_rows
from radioray.learning.loop import Worker, fit
from radioray.recipes.hera_set import hera_parts, read_hera
from radioray.recipes.lsm_flagging.patches import Build, patch_parts, prepare
from radioray.recipes.lsm_flagging.recipe import Recipe
from radioray.recipes.results import measure_once
from radioray.storage import stores
from radioray.storage.model_folder import load_model
from radioray.synthesis.hera import KINDS
from radioray.text_tables import Row, markdown

Flag = Callable[[np.ndarray], np.ndarray]

PEERS: dict[str, dict[str, Flag]] = {
    "aoflagger": {
        "AOFlagger, default": peers.aoflagger_mask,
        "AOFlagger, tuned": partial(peers.aoflagger_mask, threshold=5, dilation=0, clip_rms=False),
    },
    "median_filter": {"5 × 5 median filter": peers.median_filter_scores},
}
SHOWN = ("accuracy", "auroc", "auprc", "f1", "mask_auroc", "mask_auprc")
CAVEAT = (
    "The data are regenerated with hera_sim to the published parameters, and are not the published set. "
    "mask_auroc and mask_auprc are those of the thresholded mask, which is the form that the paper gives."
)


def compare(recipe: Recipe, job: Job) -> str:
    """Score the trained model in `job.out`, its variants and its peers, and write the tables and picture."""
    require(*{"aoflagger"}.intersection(recipe.evaluation.peers))
    peers = {name: flag for peer in recipe.evaluation.peers for name, flag in PEERS[peer].items()}
    rows = _machine_rows(recipe, job) + _peer_rows(recipe, job, peers)
    write_rows(f"{job.out}/evaluation/scores.parquet", rows)
    stores.write_atomic(f"{job.out}/evaluation/flags.png", _picture(recipe, job, peers))
    text = f"{markdown(_summary(rows))}\n\n{CAVEAT}\n"
    stores.write_atomic(f"{job.out}/evaluation/scores.md", text.encode())
    return f"{text}Scores and picture: {job.out}/evaluation"


def _machine_rows(recipe: Recipe, job: Job) -> list[Row]:
    build, test_urls = prepare(job, recipe), patch_parts(job, recipe.data, "test")
    device = "cuda" if has_gpus() else "cpu"
    tasks = {"model": partial(_score_stored, job.out, test_urls, device)}
    for machine in recipe.machines:
        for seed in range(machine.seed, machine.seed + recipe.evaluation.seeds):
            variant = recipe.model_copy(update={"model": machine.model_copy(update={"seed": seed})})
            name = "-".join(map(str, variant.model.model_dump().values()))
            tasks[name] = partial(_train_and_score, build, variant, test_urls, device)
    return measure_once(f"{job.out}/evaluation/runs", tasks, gpus=int(device == "cuda"))


def _peer_rows(recipe: Recipe, job: Job, peers: dict[str, Flag]) -> list[Row]:
    parts = list(
        zip(hera_parts(job, recipe.data.hera, "test"), patch_parts(job, recipe.data, "test"), strict=True)
    )
    tasks = {name: partial(_score_peer, name, flag, parts, recipe) for name, flag in peers.items()}
    return measure_once(f"{job.out}/evaluation/runs", tasks)


def _score_stored(folder: str, test_urls: list[str], device: str) -> Row:
    machine = Machine.from_stored(load_model(folder), device)
    return _row("The trained model", machine.settings, _tally(machine, test_urls), None)


def _train_and_score(build: Build, recipe: Recipe, test_urls: list[str], device: str) -> Row:
    started_s = time.process_time()
    progress = fit(build(recipe, Worker(device=device)), recipe.training)
    train_cpu_s = time.process_time() - started_s
    machine = Machine.from_stored(as_stored(recipe.model, progress.weights), device)
    return _row("LSM", recipe.model, _tally(machine, test_urls), train_cpu_s)


def _tally(machine: Machine, urls: list[str]) -> Tally:
    return reduce(
        add, (Tally.of(machine.scores(part["levels"]), part["kinds"]) for part in map(read_part, urls))
    )


def _score_peer(name: str, flag: Flag, parts: list[tuple[str, str]], recipe: Recipe) -> Row:
    """Score a peer, which sees whole spectrograms, of amplitudes only as the machines do."""
    tallies = []
    for source, patches in parts:
        amplitudes = np.abs(read_hera(source, recipe.data.tier)[0])
        scores = np.concatenate([to_patches(flag(baseline)) for baseline in amplitudes])
        chosen = read_part(patches, ["patch", "kinds"])
        tallies.append(Tally.of(scores[chosen["patch"]], chosen["kinds"]))
    return _row(name, None, reduce(add, tallies), None)


def _row(method: str, settings: MachineSettings | None, tally: Tally, train_cpu_s: float | None) -> Row:
    recall, precision = tally.recall, tally.precision
    prevalence = tally.by_score[1].sum() / tally.by_score.sum()
    return {
        "method": method,
        **(settings.model_dump() if settings else dict.fromkeys(MachineSettings.model_fields)),
        **tally.summary(),
        # A mask is one point on each curve, and the areas are of the straight lines through it.
        "mask_auroc": (recall + 1 - tally.false_flag_rate) / 2,
        "mask_auprc": (recall * (1 + precision) + (1 - recall) * (precision + prevalence)) / 2,
        **{f"recall_{kind}": value for kind, value in tally.recall_by_kind(KINDS).items()},
        "train_cpu_s": train_cpu_s,
    }


def _summary(rows: list[Row]) -> list[Row]:
    """Sum up each method as its mean ± deviation over the seeds."""
    keys = ("method", "readout", "encoding", "neurons", "exposure", "sparsity")
    groups: dict[tuple, list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return [
        dict(zip(keys, values, strict=True))
        | {"seeds": len(group)}
        | {name: _mean_and_deviation([row[name] for row in group]) for name in SHOWN}
        for values, group in groups.items()
    ]


def _mean_and_deviation(values: list[float]) -> str:
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else "")


def _picture(recipe: Recipe, job: Job, peers: dict[str, Flag]) -> bytes:
    """Draw the first two test spectrograms: an autocorrelation and a cross-correlation."""
    machine = Machine.from_stored(load_model(job.out))
    visibilities, kinds = read_hera(hera_parts(job, recipe.data.hera, "test")[0], recipe.data.tier)
    amplitudes = np.abs(visibilities[:2])

    def lsm(pixels: np.ndarray) -> np.ndarray:
        return from_patches(machine.scores(to_patches(input_levels(pixels))), pixels.shape)

    masks = {
        name: [flag(pixels) > 0.5 for pixels in amplitudes] for name, flag in {"LSM": lsm, **peers}.items()
    }
    return flags_png(amplitudes, {"Truth": list(kinds[:2] > 0), **masks})
