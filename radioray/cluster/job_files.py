"""The small local files that a submitted command needs on the cluster: recipes, lists and models."""

import json
import os
from pathlib import Path
from typing import Any

from radioray.formats.reader import find_observations
from radioray.models import SHIPPED
from radioray.storage import stores
from radioray.storage.model_folder import load_model, save_model
from radioray.storage.yaml_file import read_mapping

NAMED_MODELS = {*SHIPPED, "dedoppler", "none"}
# The parameters, of any command, that name data. A job's own folder is temporary, so they are made absolute.
DATA_PARAMETERS = {"inputs", "run", "out", "data", "group"}


class JobFiles:
    """Packs into `folder`, which becomes the job's working directory."""

    def __init__(self, folder: str) -> None:
        self.folder, self.n_items = Path(folder), 0

    def packed(self, parameter: str, value: str) -> str:
        """What the job is given for a command's parameter."""
        if parameter in ("inputs", "group") and value.startswith("@") and stores.is_local(value[1:]):
            return "@" + self._text(value, "\n".join(find_observations(value)))
        if not (value and stores.is_local(value)):
            return value
        if parameter in ("recipe", "config"):
            return self._text(
                value, json.dumps(self._within(read_mapping(value)), indent=2, ensure_ascii=False)
            )
        if parameter in ("detector", "flagger") and value not in NAMED_MODELS:
            return self._model(value)
        return stores.absolute(value) if parameter in DATA_PARAMETERS else value

    def _within(self, setting: Any) -> Any:
        """A recipe's settings, with the models that they name packed, and other local paths made absolute."""
        if isinstance(setting, dict):
            return {key: self._within(value) for key, value in setting.items()}
        if isinstance(setting, list):
            return [self._within(value) for value in setting]
        if not isinstance(setting, str) or setting in NAMED_MODELS or not stores.is_local(setting):
            return setting
        if os.path.isfile(os.path.expanduser(f"{setting}/model.json")):
            return self._model(setting)
        return stores.absolute(setting) if "/" in setting or os.path.isfile(setting) else setting

    def _place(self, origin: str) -> str:
        self.n_items += 1
        return f"carried/{self.n_items}/{Path(origin).name.lstrip('@.') or 'item'}"

    def _text(self, origin: str, text: str) -> str:
        place = self._place(origin)
        stores.write_atomic(str(self.folder / place), text.encode())
        return place

    def _model(self, origin: str) -> str:
        place = self._place(origin)
        save_model(load_model(origin), str(self.folder / place))
        return place
