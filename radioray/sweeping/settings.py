"""Everything that a user can set for a sweep, by option, in a file, or from Python."""

import os
from typing import Any, Literal, Self

from pydantic import Field

from radioray.settings import SearchSettings
from radioray.storage.yaml_file import read_mapping, validated


class SweepSettings(SearchSettings):
    """The further settings change how the work is done, and never the tables."""

    address: str | None = None
    cpus: int | None = Field(None, ge=1)
    shard_channels: int | None = Field(None, ge=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @classmethod
    def chosen(
        cls, config: str | os.PathLike[str] | None, options: dict[str, Any], where: str = "sweep"
    ) -> Self:
        """Combine settings: options that are not None win over the file's, and those over the defaults."""
        from_file = read_mapping(config) if config else {}
        if config:
            validated(cls, from_file, os.fspath(config))
        given = {name: value for name, value in options.items() if value is not None}
        return validated(cls, from_file | given, where)

    @property
    def search(self) -> SearchSettings:
        return self.with_model_names()
