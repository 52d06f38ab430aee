"""The small local files that a submitted command needs on the cluster: recipes, lists and models."""

import json
import os
from pathlib import Path
from typing import Any

from radioray.formats import storage
from radioray.formats.inputs import expand_inputs
from radioray.formats.model_folder import load_model, save_model
from radioray.formats.yaml_file import read_mapping
from radioray.models import SHIPPED

NAMED_MODELS = {*SHIPPED, "dedoppler", "none"}
# The parameters, of any command, that name data. A job's own folder is temporary, so they are made absolute.
DATA_PARAMETERS = {"inputs", "run", "out", "data", "group"}


class Luggage:
    """Packs into `folder`, which becomes the job's working directory."""

    def __init__(self, folder: str) -> None:
        self.folder, self.n_items = Path(folder), 0

    def packed(self, parameter: str, value: str) -> str:
        """What the job is given for a command's parameter."""
        if parameter in ("inputs", "group") and value.startswith("@") and storage.is_local(value[1:]):
            return "@" + self._text(value, "\n".join(expand_inputs(value)))
        if not (value and storage.is_local(value)):
            return value
        if parameter in ("recipe", "config"):
            return self._text(
                value, json.dumps(self._within(read_mapping(value)), indent=2, ensure_ascii=False)
            )
        if parameter in ("detector", "flagger") and value not in NAMED_MODELS:
            return self._model(value)
        return storage.absolute(value) if parameter in DATA_PARAMETERS else value

    def _within(self, setting: Any) -> Any:
        """A recipe's settings, with the models that they name packed, and other local paths made absolute."""
        if isinstance(setting, dict):
            return {key: self._within(value) for key, value in setting.items()}
        if isinstance(setting, list):
            return [self._within(value) for value in setting]
        if not isinstance(setting, str) or setting in NAMED_MODELS or not storage.is_local(setting):
            return setting
        if os.path.isfile(os.path.expanduser(f"{setting}/model.json")):
            return self._model(setting)
        return storage.absolute(setting) if "/" in setting or os.path.isfile(setting) else setting

    def _place(self, origin: str) -> str:
        self.n_items += 1
        return f"carried/{self.n_items}/{Path(origin).name.lstrip('@.') or 'item'}"

    def _text(self, origin: str, text: str) -> str:
        place = self._place(origin)
        storage.write_atomic(str(self.folder / place), text.encode())
        return place

    def _model(self, origin: str) -> str:
        place = self._place(origin)
        save_model(load_model(origin), str(self.folder / place))
        return place
