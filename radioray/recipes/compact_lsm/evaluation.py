"""A compact flagger's scores on data that it never saw: beside AOFlagger, and with parts taken out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from operator import add
from typing import Any, get_args

import numpy as np

from radioray.extras import require
from radioray.flagging.compact.flagger import CompactFlagger
from radioray.flagging.compact.network import Network
from radioray.flagging.compact.training import Example
from radioray.flagging.metrics import Tally
from radioray.flagging.peers import aoflagger_mask
from radioray.learning.job import Job, fingerprint, write_rows
from radioray.learning.loop import Worker, fit
from radioray.learning.search_space import with_settings
from radioray.recipes.compact_lsm.data import (
    DataSettings,
    Sources,
    examples,
    make_sources,
    make_test_sources,
)
from radioray.recipes.compact_lsm.learner import (
    Recipe,
    initial_network,
    learner_on,
    sample_sources,
    trained_network,
)
from radioray.recipes.hera_set import read_hera
from radioray.recipes.results import measure_once
from radioray.storage import stores
from radioray.storage.model_folder import StoredModel
from radioray.synthesis.hera import KINDS, Tier
from radioray.synthesis.interference_scenes import draw_passing
from radioray.text_tables import Row, markdown

Score = Callable[[np.ndarray], np.ndarray]

FORMS: dict[str, Score] = {"visibilities": np.asarray, "amplitudes": np.abs}
# AOFlagger does best on these data with no dilation and a raised threshold. It is credited with its best.
TUNED_THRESHOLDS = (2, 3, 5, 8)
PASSING_SEED, PASSING_SCENES = 2**40, 100
CAVEAT = "HERA data are regenerated with hera_sim to the published parameters, and are not the published set."


def evaluate_model(model: StoredModel, recipe: Recipe, job: Job) -> str:
    """Score a model into `job.out`/evaluation. A measurement that is already there is not repeated."""
    folder, sources = f"{job.out}/evaluation", make_test_sources(job, recipe.data)
    tasks = {"model": partial(_model_rows, "This model", model, sources, recipe.data)}
    if recipe.start_from:
        before = initial_network(recipe).stored()
        tasks["before"] = partial(_model_rows, "Before fine-tuning", before, sources, recipe.data)
    if recipe.evaluation.aoflagger and sources.hera:
        require("aoflagger")
        tasks |= {f"aoflagger-{tier}": partial(_peer_rows, tier, sources.hera) for tier in get_args(Tier)}
    rows = _measured(folder, tasks)
    write_rows(f"{folder}/scores.parquet", rows)
    text = "\n\n".join([markdown(rows), *_ablation(recipe, job, sources), *[CAVEAT] * bool(sources.hera)])
    stores.write_atomic(f"{folder}/scores.md", f"{text}\n".encode())
    return f"{text}\nScores: {folder}"


def _measured(folder: str, tasks: dict[str, Any]) -> list[Row]:
    return [row for rows in measure_once(f"{folder}/runs", tasks) for row in rows]


def _model_rows(
    method: str,
    model: StoredModel,
    sources: Sources,
    data: DataSettings,
    tiers: Iterable[Tier] = get_args(Tier),
) -> list[Row]:
    flagger, rows = CompactFlagger(model), []
    for tier in tiers if sources.hera else ():
        for name, form in FORMS.items():
            tally = _hera_tally(flagger.scores, form, tier, sources.hera, flagger.network.threshold)
            rows.append(_row(method, f"HERA {tier}, {name}", tally, KINDS))
    others = {
        "Imagined telescopes": Sources([], sources.scenes, []),
        "Your held-out tiles": Sources([], [], sources.flagged),
    }
    for name, part in others.items():
        if part.scenes or part.flagged:
            rows.append(_row(method, name, reduce(add, _tallies(flagger, examples(part, data)))))
    if sources.scenes:
        rows.append(_row(method, "Faint and passing", reduce(add, _tallies(flagger, _passing_examples()))))
    return rows


def _passing_examples() -> Iterator[Example]:
    """Draw the scenes in which memory should count most, from a seed that no data set has."""
    rng = np.random.default_rng(PASSING_SEED)
    return (Example(*draw_passing(bool(index % 2), rng), n_picks=0) for index in range(PASSING_SCENES))


def _tallies(flagger: CompactFlagger, cases: Iterable[Example]) -> Iterator[Tally]:
    for case in cases:
        known = np.isfinite(case.pixels)
        yield Tally.of(
            flagger.scores(case.pixels, case.is_pooled)[known], case.truth[known], flagger.network.threshold
        )


def _hera_tally(score: Score, form: Score, tier: Tier, urls: list[str], threshold: float = 0.5) -> Tally:
    cases = (case for url in urls for case in zip(*read_hera(url, tier), strict=True))
    return reduce(add, (Tally.of(score(form(pixels)), kinds, threshold) for pixels, kinds in cases))


def _peer_rows(tier: Tier, urls: list[str]) -> list[Row]:
    """Score AOFlagger, whose strategy works on amplitudes whichever form it is given."""

    def row(method: str, **settings: Any) -> Row:
        tally = _hera_tally(partial(aoflagger_mask, **settings), np.abs, tier, urls)
        return _row(method, f"HERA {tier}", tally, KINDS) | {"auprc": None}

    tuned = [
        row(f"AOFlagger, threshold {level}", threshold=level, dilation=0, clip_rms=False)
        for level in TUNED_THRESHOLDS
    ]
    return [row("AOFlagger, default"), max(tuned, key=lambda scores: scores["f1"])]


def _row(method: str, data: str, tally: Tally, kinds: tuple[str, ...] = ()) -> Row:
    scores = {name: getattr(tally, name) for name in ("f1", "precision", "recall", "auprc")}
    recalls = dict.fromkeys(KINDS) | tally.recall_by_kind(kinds)
    return {
        "method": method,
        "data": data,
        **scores,
        **{f"recall_{kind}": value for kind, value in recalls.items()},
    }


def _ablation(recipe: Recipe, job: Job, test_sources: Sources) -> list[str]:
    """Make the table, if the recipe asks for it. Each seed draws its own reservoir, readouts and pixels."""
    if not recipe.evaluation.ablation_seeds:
        return []
    base, tasks = with_settings(recipe, recipe.evaluation.in_ablation), {}
    sources = make_sources(job, base.data)
    for seed in range(recipe.evaluation.ablation_seeds):
        seeded = with_settings(base, {"seed": seed, "reservoir.seed": seed, "evaluation.ablation_seeds": 0})
        for changes, readouts in _variants(seeded):
            variant = with_settings(seeded, changes)
            tasks[f"ablation-{fingerprint(variant)}"] = partial(
                _ablation_rows, variant, readouts, sources, test_sources
            )
    rows = _measured(f"{job.out}/evaluation", tasks)
    write_rows(f"{job.out}/evaluation/ablation.parquet", rows)
    return [f"F1 in the ablation:\n\n{markdown(_over_seeds(rows))}"]


def _variants(recipe: Recipe) -> list[tuple[dict[str, Any], dict[str, dict[str, Any]]]]:
    """List changes to the reservoir, each with the changes to the readout that can share its states."""
    n_neurons = recipe.reservoir.fast_neurons + recipe.reservoir.slow_neurons
    readouts: dict[str, dict[str, Any]] = {
        "Whole": {},
        "No reservoir": {"readout.membrane": False, "readout.spikes": False},
        "Spikes only": {"readout.membrane": False},
    }
    all_fast = {"reservoir.fast_neurons": n_neurons, "reservoir.slow_neurons": 0}
    return [({}, readouts), (all_fast, {"All neurons fast": {}})]


def _ablation_rows(
    recipe: Recipe, readouts: dict[str, dict[str, Any]], sources: dict, test_sources: Sources
) -> list[Row]:
    samples, rows = sample_sources(recipe, initial_network(recipe), sources, Worker()), []
    for name, changes in readouts.items():
        network = _trained(with_settings(recipe, changes), samples)
        scores = _model_rows(name, network.stored(), test_sources, recipe.data, tiers=["faint"])
        rows += [{"seed": recipe.seed, **row} for row in scores]
    return rows


def _trained(recipe: Recipe, samples: dict) -> Network:
    initial = initial_network(recipe)
    return trained_network(
        initial, fit(learner_on(samples, initial, recipe, Worker()), recipe.training).weights
    )


def _over_seeds(rows: list[Row]) -> list[Row]:
    scores: dict[str, dict[str, list[float]]] = defaultdict(partial(defaultdict, list))
    for row in rows:
        scores[row["method"]][row["data"]].append(row["f1"])
    return [
        {"variant": method} | {data: _mean_and_deviation(f1) for data, f1 in sets.items()}
        for method, sets in scores.items()
    ]


def _mean_and_deviation(values: list[float]) -> str:
    return f"{np.mean(values):.4f}" + (f" ± {np.std(values, ddof=1):.4f}" if len(values) > 1 else "")
