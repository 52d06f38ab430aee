"""A trained model on disk: `model.json` and `weights.safetensors`. Neither can hold code."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from radioray.errors import UsageError
from radioray.storage import stores

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class StoredModel:
    """`kind` names the architecture, and `config` holds what it needs besides its tensors."""

    kind: str
    config: dict[str, Any]
    tensors: dict[str, np.ndarray]

    @property
    def sha256(self) -> str:
        return hashlib.sha256(b"".join(self._files().values())).hexdigest()

    def _files(self) -> dict[str, bytes]:
        card = {"format_version": FORMAT_VERSION, "kind": self.kind, "config": self.config}
        tensors = {name: np.require(tensor, requirements="C") for name, tensor in self.tensors.items()}
        return {
            "weights.safetensors": safetensors.numpy.save(tensors),
            "model.json": json.dumps(card, indent=2, sort_keys=True).encode() + b"\n",
        }


def save_model(model: StoredModel, folder: str) -> None:
    """Write the card last, so that a folder that has one is whole."""
    for name, content in model._files().items():
        stores.write_atomic(f"{folder}/{name}", content)


def load_model(folder: str) -> StoredModel:
    name = stores.redact(folder)
    try:
        card = json.loads(stores.read_bytes(f"{folder}/model.json"))
        version, kind, config = card["format_version"], card["kind"], card["config"]
        tensors = safetensors.numpy.load(stores.read_bytes(f"{folder}/weights.safetensors"))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UsageError(
            f"{name} is not a model folder: it needs model.json and weights.safetensors"
        ) from error
    except KeyError as error:
        raise UsageError(f"{name} is not a model folder: it lacks {error}") from error
    except (OSError, ValueError, TypeError, RecursionError, SafetensorError) as error:
        raise UsageError(stores.redact(f"{name} is not a model folder: {error}")) from error
    if version != FORMAT_VERSION:
        raise UsageError(f"{name} has model format {version}; this radioray reads {FORMAT_VERSION}")
    if not (isinstance(kind, str) and isinstance(config, dict)):
        raise UsageError(f"{name} is not a model folder: its kind must be text and its config a mapping")
    # Such a model would score everything NaN, and so report an empty sky.
    if broken := [key for key, tensor in tensors.items() if np.isnan(tensor).any()]:
        raise UsageError(f"{name} is a broken model: {broken[0]} holds NaN")
    return StoredModel(kind, config, tensors)
