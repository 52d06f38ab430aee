"""`run.json`: what a run was made with, and whether another sweep may add to it."""

import uuid
from collections.abc import Mapping
from typing import Any, Protocol

from radioray import __version__
from radioray.settings import SearchSettings
from radioray.storage.credentials import redact

RECORD = "run.json"
FORMAT_VERSION = 2
# Raise this with any change that makes the same input, settings and weights give other rows.
RESULTS_VERSION = 2


class HashedModel(Protocol):
    """Weights from a model folder, or a user's own code."""

    @property
    def kind(self) -> str: ...

    @property
    def sha256(self) -> str: ...


Models = Mapping[str, HashedModel | None]


def new_record(settings: SearchSettings, models: Models) -> dict[str, Any]:
    """Describe a run that is about to be made. Its `id` stays with it wherever it is moved."""
    return {
        "format_version": FORMAT_VERSION,
        "results_version": RESULTS_VERSION,
        "radioray_version": __version__,
        "id": uuid.uuid4().hex,
        "settings": {
            name: redact(value) if name in models else value
            for name, value in settings.model_dump(mode="json").items()
        },
        "models": {
            role: model and {"kind": model.kind, "sha256": model.sha256} for role, model in models.items()
        },
    }


def why_not_resumable(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Say why the rows of two sweeps can't be mixed; nothing if they can."""
    if any(old.get(name) != new[name] for name in ("format_version", "results_version")):
        return (
            f"was swept by radioray {old.get('radioray_version')}, whose results differ from this version's"
        )
    changes = _differences(old, new)
    return f"was swept with other settings ({'; '.join(changes)})" if changes else ""


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Name each changed setting. A model counts by its hash, wherever its folder or module now lies."""
    changes = []
    for name, now in new["settings"].items():
        was, hashed = old["settings"].get(name), [record["models"].get(name) for record in (old, new)]
        if hashed[0] != hashed[1] or (was != now and not hashed[0]):
            changes.append(f"{name} was {_shown(was, hashed[0])}, and is now {_shown(now, hashed[1])}")
    return changes


def _shown(setting: Any, model: dict[str, str] | None) -> str:
    if model:
        return f"{setting} with {'source' if model['kind'] == 'user' else 'weights'} {model['sha256'][:8]}"
    return "unset" if setting in (None, []) else str(setting)
