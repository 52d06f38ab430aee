"""The small local files that a submitted command needs on the cluster: recipes, lists, models and modules."""

import json
import os
from pathlib import Path
from typing import Any

from radioray.formats.reader import find_observations
from radioray.models import SHIPPED
from radioray.storage import stores
from radioray.storage.model_folder import load_model, save_model
from radioray.storage.yaml_file import read_mapping
from radioray.user_models.loading import UserModel, is_reference
from radioray.user_models.source_files import NoSuchModule, is_installed

NAMED_MODELS = {*SHIPPED, "dedoppler", "none"}
# The parameters, of any command, that name data. A job's own folder is temporary, so they are made absolute.
DATA_PARAMETERS = {"inputs", "run", "out", "data", "group"}
MODULE_KEYS = ("detector", "flagger", "pipeline")


class JobFiles:
    """Packs into `folder`, which becomes the job's working directory."""

    def __init__(self, folder: str) -> None:
        self.folder, self.n_items = Path(folder), 0

    def packed(self, parameter: str, value: str) -> str:
        """Pack what a command's parameter names, and return the value that the job is given for it."""
        if parameter in ("inputs", "group") and value.startswith("@") and stores.is_local(value[1:]):
            return "@" + self._text(value, "\n".join(find_observations(value)))
        if not (value and stores.is_local(value)):
            return value
        if parameter in ("recipe", "config"):
            return self._text(
                value, json.dumps(self._carried(read_mapping(value)), indent=2, ensure_ascii=False)
            )
        if parameter in ("detector", "flagger") and value not in NAMED_MODELS:
            return self._module(value) if is_reference(value) else self._model(value)
        return stores.absolute(value) if parameter in DATA_PARAMETERS else value

    def _carried(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Pack the modules that a settings file or a recipe names, and then its other files."""
        for key in MODULE_KEYS:
            if is_reference(settings.get(key)):
                self._module(settings[key])
        return self._within(settings)

    def _module(self, reference: str) -> str:
        """Pack a module with its own imports and weights. An installed one must be on the cluster too."""
        try:
            files = UserModel.of(reference).files
        except NoSuchModule:
            return reference
        for place, file in files.items():
            if not is_installed(file):
                stores.write_atomic(str(self.folder / place), file.read_bytes())
                self.n_items += 1
        return reference

    def _within(self, setting: Any) -> Any:
        """Pack the model folders that settings name, and make their other local paths absolute."""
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
