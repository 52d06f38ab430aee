"""A recipe is a YAML file whose `pipeline` key names a package here.

Its module `pipeline` has a `Recipe` model and those of `generate`, `train`, `tune` and `evaluate` that it
offers. Each takes the recipe and a `Job`, runs with Ray started, and returns the text to show.
"""

import importlib.util
import json
import os
import pkgutil
from functools import partial
from types import ModuleType
from typing import Any

from pydantic import BaseModel, ConfigDict

from radioray import recipes
from radioray.cluster.placement import check_visible
from radioray.cluster.session import is_shared, ray_session
from radioray.errors import UsageError
from radioray.learning.job import FORMAT_VERSION, Job, as_json
from radioray.learning.search_space import check_search
from radioray.storage import stores
from radioray.storage.yaml_file import load_yaml

RECORD = "recipe.json"
# What a folder's model and its search leave there first, and the settings on which they don't depend.
RESULTS = {"model": {"history.json", "model.json", "models"}, "search": {"trials"}}
FREE_TO_CHANGE: dict[str, Any] = {
    "model": {"evaluation", "search"},
    "search": {"evaluation": True, "search": {"trials", "parallel", "gpus_per_trial"}},
}

# The extra that installs each optional library.
EXTRAS = {
    "aoflagger": "dev",
    "hyperopt": "train",
    "sklearn": "train",
    "rockpool": "train",
    "setigen": "train",
    "keras": "paper",
    "tensorflow": "paper",
    "turbo_seti": "paper",
    "hera_sim": "hera",
    "pyuvdata": "hera",
}


class _Heading(BaseModel):
    model_config = ConfigDict(extra="ignore")

    pipeline: str


def run_recipe(
    command: str,
    recipe_url: str,
    out: str,
    data: str | None = None,
    workers: int = 1,
    address: str | None = None,
    cpus: int | None = None,
) -> str:
    """Run `generate`, `train`, `tune` or `evaluate`, or carry on with one that was interrupted."""
    try:
        pipeline, recipe = load_recipe(recipe_url)
        if not hasattr(pipeline, command):
            raise UsageError(f"{recipe_url}: this pipeline has no {command} step")
        if command == "tune":
            check_search(recipe)
        job, shared = _job(out, data, workers), is_shared(address)
        stores.with_retries(partial(_claim, job.out, command, recipe), job.out, stores.FIRST_PATIENCE_S)
        with ray_session(address, cpus):
            for folder in (job.out, job.data) if shared else ():
                check_visible(folder)
            return getattr(pipeline, command)(recipe, job)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        raise UsageError(
            f"{recipe_url} needs {error.name}: pip install 'radioray[{EXTRAS[error.name]}]'"
        ) from error


def load_recipe(url: str) -> tuple[ModuleType, Any]:
    """A recipe's pipeline, and the recipe as that pipeline's `Recipe`."""
    name = load_yaml(url, _Heading).pipeline
    known = [module.name for module in pkgutil.iter_modules(recipes.__path__) if module.ispkg]
    if name not in known:
        raise UsageError(f"{url}: unknown pipeline {name!r}; choose from {', '.join(known)}")
    pipeline = importlib.import_module(f"{recipes.__name__}.{name}.pipeline")
    return pipeline, load_yaml(url, pipeline.Recipe)


def _job(out: str, data: str | None, workers: int) -> Job:
    if not out:
        raise UsageError("--out is empty")
    job = Job(stores.absolute(out), stores.absolute(data or f"{out.rstrip('/')}/data"), workers)
    try:
        stores.locate(job.out), stores.locate(job.data)
    except (ValueError, ImportError) as error:
        raise UsageError(stores.redact(f"can't use {data or out}: {error}")) from error
    if stores.is_local(job.data) and os.path.isfile(job.data):
        raise UsageError(f"--data {job.data} is a file, not a folder")
    return job


def _claim(out: str, command: str, recipe: BaseModel) -> None:
    """Record the recipe behind the folder's model or search, and refuse to replace one of another recipe."""
    record = _record(out)
    if command != "generate":
        part = "search" if command == "tune" else "model"
        settings = json.loads(stores.redact(recipe.model_dump_json(indent=1, exclude=FREE_TO_CHANGE[part])))
        # A call that failed before it made anything binds nobody.
        binding = part in record and RESULTS[part].intersection(stores.list_names(out))
        if binding and (changed := _differences(record[part], settings)):
            raise UsageError(f"{out} was made with other settings ({changed[0]}); choose another --out")
        record[part] = settings
    try:
        stores.write_atomic(f"{out}/{RECORD}", as_json(record))
    except OSError as error:
        raise UsageError(f"can't write to {out}: {error}") from error


def _record(out: str) -> dict[str, Any]:
    try:
        store, path = stores.locate(out)
        if stores.exists(f"{out}/{RECORD}"):
            record = json.loads(stores.read_bytes(f"{out}/{RECORD}"))
        elif store.isfile(path) or any(not name.startswith(".") for name in stores.list_names(out)):
            raise UsageError(f"{out} already holds something else; choose another --out")
        else:
            record = {"format_version": FORMAT_VERSION}
    except (OSError, json.JSONDecodeError) as error:
        raise UsageError(f"can't read {out}: {error}") from error
    if record.get("format_version") != FORMAT_VERSION:
        raise UsageError(f"{out}/{RECORD} is not of format {FORMAT_VERSION}, which this radioray reads")
    return record


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        names = {**old, **new}
        return [
            line for name in names for line in _differences(old.get(name), new.get(name), f"{key}.{name}")
        ]
    return [] if old == new else [f"{key[1:]} was {old}, and is now {new}"]
