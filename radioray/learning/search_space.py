"""The `search` section of a recipe: which settings vary, and over what."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, Field, model_validator

from radioray.errors import UsageError
from radioray.settings import Strict
from radioray.storage.yaml_file import validated

Recipe = TypeVar("Recipe", bound=BaseModel)


class Range(Strict):
    """Exactly one of the three."""

    uniform: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    choice: list[bool | int | float | str] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of uniform, log_uniform and choice")
        if (bounds := self.uniform or self.log_uniform) and bounds[0] >= bounds[1]:
            raise ValueError("a range goes from low to high")
        if self.log_uniform and self.log_uniform[0] <= 0:
            raise ValueError("log_uniform needs positive bounds")
        return self

    @property
    def extremes(self) -> list[Any]:
        return list(self.choice or self.uniform or self.log_uniform or ())

    def position(self, value: Any) -> float:
        """Return where a value lies in the range, from 0 to 1."""
        if self.choice:
            return (self.choice.index(value) + 0.5) / len(self.choice)
        low, high = self.extremes
        return (value - low) / (high - low) if self.uniform else math.log(value / low, high / low)


class Search(Strict):
    """Keys are paths into the recipe, such as `model.exposure`."""

    space: dict[str, Range] = Field(default_factory=dict)
    for_each: dict[str, Annotated[list[bool | int | float | str], Field(min_length=1)]] = Field(
        default_factory=dict, description="Each combination of these values gets a search of its own."
    )
    in_trials: dict[str, Any] = Field(
        default_factory=dict, description="Settings that hold in trials only, such as fewer epochs."
    )
    trials: int = Field(25, ge=1, description="Trials in each search.")
    parallel: int = Field(
        4, ge=1, description="The most trials at a time. TPE learns only from finished ones."
    )
    gpus_per_trial: float = Field(1, ge=0, le=1, description="Where the cluster has GPUs.")
    early_stopping: bool = Field(False, description="End poor trials early, with ASHA.")
    seed: int = Field(0, ge=0)

    def combinations(self) -> list[dict[str, Any]]:
        rows = itertools.product(*self.for_each.values())
        return [dict(zip(self.for_each, row, strict=True)) for row in rows]


def check_search(recipe: Any) -> None:
    """Refuse a search that names no setting, or a value that its recipe can't take."""
    search: Search = recipe.search
    if not search.space:
        raise UsageError("the recipe has nothing to tune: give it a search.space")
    for fixed in search.combinations():
        with_settings(recipe, search.in_trials | fixed)
    for path, values in search.space.items():
        if path.startswith("data.") or path == "model.signals":
            raise UsageError(f"search.space: trials share their data, so {path} belongs under for_each")
        # A range also draws fractions, which a whole-numbered setting can't take.
        inside = (
            []
            if values.choice
            else [values.extremes[0] + (values.extremes[1] - values.extremes[0]) / math.pi]
        )
        for value in values.extremes + inside:
            with_settings(recipe, {path: value})


def with_settings(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """Copy the recipe, with a new value at each of these paths."""
    tree = recipe.model_dump(mode="json")
    for path, value in settings.items():
        *sections, key = path.split(".")
        branch: Any = tree
        for section in sections:
            if not isinstance(branch := branch.get(section), dict):
                raise UsageError(f"search: {path} is not a setting of this recipe")
        branch[key] = value
    return validated(type(recipe), tree, "search")
