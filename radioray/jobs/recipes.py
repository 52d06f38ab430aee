"""A recipe is a YAML file whose `pipeline` key names a module of `jobs/pipelines/`.

That module has a `Recipe` model and those of `generate`, `train`, `tune` and `evaluate` that it offers. Each
takes the recipe and a `Job`, runs with Ray started, and returns the text to show.
"""

import hashlib
import importlib.util
import json
import os
import pkgutil
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from pydantic import BaseModel, ConfigDict

from radioray.errors import UsageError
from radioray.formats import storage
from radioray.formats.yaml_file import load_yaml
from radioray.jobs import pipelines
from radioray.jobs.cluster import is_shared, ray_session
from radioray.jobs.placement import check_visible
from radioray.jobs.tune_space import check_search

FORMAT_VERSION = 1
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


@dataclass(frozen=True)
class Job:
    """Where a command's results and data sets go, as absolute paths or URLs, and how many workers train."""

    out: str
    data: str
    workers: int = 1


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
        storage.patiently(partial(_claim, job.out, command, recipe), job.out, storage.FIRST_PATIENCE_S)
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
    known = [module.name for module in pkgutil.iter_modules(pipelines.__path__)]
    known = [module for module in known if not any(module.startswith(f"{other}_") for other in known)]
    if name not in known:
        raise UsageError(f"{url}: unknown pipeline {name!r}; choose from {', '.join(known)}")
    pipeline = importlib.import_module(f"{pipelines.__name__}.{name}")
    return pipeline, load_yaml(url, pipeline.Recipe)


def require(*libraries: str) -> None:
    """Fail in the driver, before any work, for want of a library that only the workers import."""
    for name in libraries:
        if importlib.util.find_spec(name) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def fingerprint(*settings: Any) -> str:
    """A short name for settings, so that work done under other settings is never mistaken for theirs."""
    return hashlib.sha256(as_json(settings)).hexdigest()[:12]


def as_json(value: Any) -> bytes:
    """Of plain values and pydantic models, nested in any way."""
    text = json.dumps(value, indent=2, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return text.encode() + b"\n"


def _job(out: str, data: str | None, workers: int) -> Job:
    if not out:
        raise UsageError("--out is empty")
    job = Job(storage.absolute(out), storage.absolute(data or f"{out.rstrip('/')}/data"), workers)
    try:
        storage.locate(job.out), storage.locate(job.data)
    except (ValueError, ImportError) as error:
        raise UsageError(storage.redact(f"can't use {data or out}: {error}")) from error
    if storage.is_local(job.data) and os.path.isfile(job.data):
        raise UsageError(f"--data {job.data} is a file, not a folder")
    return job


def _claim(out: str, command: str, recipe: BaseModel) -> None:
    """Record the recipe behind the folder's model or search, and refuse to replace one of another recipe."""
    record = _record(out)
    if command != "generate":
        part = "search" if command == "tune" else "model"
        settings = json.loads(storage.redact(recipe.model_dump_json(indent=1, exclude=FREE_TO_CHANGE[part])))
        # A call that failed before it made anything binds nobody.
        binding = part in record and RESULTS[part].intersection(storage.list_names(out))
        if binding and (changed := _differences(record[part], settings)):
            raise UsageError(f"{out} was made with other settings ({changed[0]}); choose another --out")
        record[part] = settings
    try:
        storage.write_atomic(f"{out}/{RECORD}", as_json(record))
    except OSError as error:
        raise UsageError(f"can't write to {out}: {error}") from error


def _record(out: str) -> dict[str, Any]:
    try:
        store, path = storage.locate(out)
        if storage.exists(f"{out}/{RECORD}"):
            record = json.loads(storage.read_bytes(f"{out}/{RECORD}"))
        elif store.isfile(path) or any(not name.startswith(".") for name in storage.list_names(out)):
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
