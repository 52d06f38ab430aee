"""What a search leaves: its trials, the best settings as a recipe, and each setting's importance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from radioray.errors import InputError
from radioray.learning.job import write_rows
from radioray.learning.search_space import Search, with_settings
from radioray.storage import stores
from radioray.storage.yaml_file import as_yaml
from radioray.text_tables import Row, markdown


@dataclass(frozen=True)
class SearchTrial:
    """`fixed` says which of a recipe's searches it belongs to. A higher `objective` is better."""

    trial: str
    fixed: dict[str, Any]
    settings: dict[str, Any]
    objective: float | None = None
    epochs: int | None = None
    cpu_s: float | None = None
    error: str | None = None


def sign(metric: str) -> int:
    """Return the factor between a metric and its objective."""
    return -1 if metric.endswith("loss") else 1


def write_results(out: str, recipe: Any, trials: list[SearchTrial], metric: str) -> str:
    write_rows(f"{out}/trials.parquet", [_row(trial, metric) for trial in trials])
    ranked = sorted((trial for trial in trials if not trial.error), key=lambda trial: -(trial.objective or 0))
    if not ranked:
        raise InputError(f"every trial failed, the first with: {trials[0].error}")
    searches = [[trial for trial in ranked if trial.fixed == fixed] for fixed in recipe.search.combinations()]
    searches = [search for search in searches if search]
    for best, *_ in searches if recipe.search.for_each else []:
        _write_recipe(
            f"{out}/best-{'-'.join(str(best.fixed[key]) for key in recipe.search.for_each)}.yaml",
            recipe,
            best,
        )
    _write_recipe(f"{out}/best.yaml", recipe, ranked[0])
    importance = [row for search in searches for row in _importance(recipe.search, search)]
    write_rows(f"{out}/importance.parquet", importance)
    shown = [_row(trial, metric) for trial in ([s[0] for s in searches] if len(searches) > 1 else ranked)]
    return (
        f"{markdown(shown)}\n\n{markdown(importance)}\n\n"
        f"{len(trials)} trials, of which {len(trials) - len(ranked)} failed. Best settings: {out}/best.yaml"
    )


def _row(trial: SearchTrial, metric: str) -> Row:
    score = None if trial.objective is None else sign(metric) * trial.objective
    outcome = {metric: score, "epochs": trial.epochs, "cpu_s": trial.cpu_s, "error": trial.error}
    return {"trial": trial.trial, **trial.fixed, **trial.settings, **outcome}


def _write_recipe(url: str, recipe: Any, trial: SearchTrial) -> None:
    best = with_settings(recipe, {**trial.fixed, **trial.settings})
    stores.write_atomic(url, as_yaml(best.model_dump(mode="json")))


def _importance(search: Search, trials: list[SearchTrial]) -> list[Row]:
    from radioray.learning.importance import importances

    points = [
        [values.position(trial.settings[path]) for path, values in search.space.items()] for trial in trials
    ]
    shares = importances(np.array(points), np.array([trial.objective for trial in trials]), search.seed)
    return [
        {**trials[0].fixed, "setting": path, "importance": share}
        for path, share in zip(search.space, shares.tolist(), strict=True)
    ]
