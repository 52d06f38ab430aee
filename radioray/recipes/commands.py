"""The commands that run a recipe: a YAML file whose `pipeline` key says what runs it.

A pipeline is a module or an object with a pydantic `Recipe`, and those of `generate`, `train`, `tune` and
`evaluate` that it offers. Each takes the recipe and a `Job`, runs with Ray started, and returns the text to
show. radioray's own are the modules `pipeline` of the packages here.
"""

import importlib
import json
import os
import pkgutil
from importlib.metadata import entry_points
from typing import Any

from pydantic import BaseModel, ConfigDict

from radioray import recipes
from radioray.cluster.placement import check_visible
from radioray.cluster.session import is_shared, ray_session
from radioray.errors import UsageError
from radioray.extras import needing_extras
from radioray.learning.job import FORMAT_VERSION, Job
from radioray.learning.search_space import check_search
from radioray.storage import stores
from radioray.storage.output_folder import OutputFolder, checked_url
from radioray.storage.yaml_file import load_yaml
from radioray.user_models.loading import UserModel, is_reference

ENTRY_POINT_GROUP = "radioray.pipelines"
RECORD = "recipe.json"
# What a folder's model and its search leave there first, and the settings on which they don't depend.
RESULTS = {"model": {"history.json", "model.json", "models"}, "search": {"trials"}}
FREE_TO_CHANGE: dict[str, Any] = {
    "model": {"evaluation", "search"},
    "search": {"evaluation": True, "search": {"trials", "parallel", "gpus_per_trial"}},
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
    with needing_extras(stores.redact(recipe_url)):
        pipeline, recipe = load_recipe(recipe_url)
        if not hasattr(pipeline, command):
            raise UsageError(f"{stores.redact(recipe_url)}: this pipeline has no {command} step")
        if command == "tune" and hasattr(recipe, "search"):
            check_search(recipe)
        folder, shared = OutputFolder.at(out, RECORD, "a recipe's results"), is_shared(address)
        job = Job(folder.url, checked_url(data or f"{folder.url}/data", "--data"), workers)
        if stores.is_local(job.data) and os.path.isfile(job.data):
            raise UsageError(f"--data {job.data} is a file, not a folder")
        _record_recipe(folder, command, recipe)
        with ray_session(address, cpus):
            for url in (job.out, job.data) if shared else ():
                check_visible(url)
            return getattr(pipeline, command)(recipe, job)


def load_recipe(url: str) -> tuple[Any, Any]:
    """Return a recipe's pipeline, and the recipe as that pipeline's `Recipe`."""
    name, where = load_yaml(url, _Heading).pipeline, stores.redact(url)
    own = [module.name for module in pkgutil.iter_modules(recipes.__path__) if module.ispkg]
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name in own:
        pipeline = importlib.import_module(f"{recipes.__name__}.{name}.pipeline")
    elif name in installed.names:
        pipeline = installed[name].load()
    elif is_reference(name):
        pipeline = UserModel.of(name).load()
    else:
        known = ", ".join([*own, *sorted(installed.names)])
        raise UsageError(f"{where}: unknown pipeline {name!r}; choose from {known}, or give module:name")
    if not (isinstance(getattr(pipeline, "Recipe", None), type) and issubclass(pipeline.Recipe, BaseModel)):
        raise UsageError(f"{where}: the pipeline {name} has no Recipe, which must be a pydantic model")
    return pipeline, load_yaml(url, pipeline.Recipe)


def _record_recipe(folder: OutputFolder, command: str, recipe: BaseModel) -> None:
    """Record the recipe behind the folder's model or search, and refuse to replace one of another recipe."""
    record = folder.earlier_record() or {"format_version": FORMAT_VERSION}
    if record.get("format_version") != FORMAT_VERSION:
        raise folder.refusal(f"is not of format {FORMAT_VERSION}, which this radioray reads")
    if command != "generate":
        part = "search" if command == "tune" else "model"
        settings = json.loads(stores.redact(recipe.model_dump_json(indent=1, exclude=FREE_TO_CHANGE[part])))
        # A call that failed before it made anything binds nobody.
        binding = part in record and RESULTS[part].intersection(stores.list_names(folder.url))
        if binding and (changed := _differences(record[part], settings)):
            raise folder.refusal(f"was made with other settings ({changed[0]})")
        record[part] = settings
    folder.write_record(record)


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        names = {**old, **new}
        return [
            line for name in names for line in _differences(old.get(name), new.get(name), f"{key}.{name}")
        ]
    return [] if old == new else [f"{key[1:]} was {old}, and is now {new}"]
