"""Claiming the folder that a command writes to, so that it never mixes with or replaces something else."""

import json
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from radioray.errors import UsageError
from radioray.storage import stores
from radioray.storage.retries import FIRST_PATIENCE_S


@dataclass(frozen=True)
class OutputFolder:
    """A folder that holds one `kind` of result, which a JSON file named `record_name` vouches for."""

    url: str
    record_name: str
    kind: str

    @classmethod
    def at(cls, out: str | PathLike[str], record_name: str, kind: str) -> "OutputFolder":
        """Resolve `--out`. Nothing is read or written yet."""
        return cls(checked_url(fspath(out), "--out"), record_name, kind)

    def earlier_record(self, may_hold_others: bool = False) -> dict[str, Any] | None:
        """Read an earlier command's record. Without one the folder must be empty, or `may_hold_others`."""
        try:
            return stores.with_retries(lambda: self._read(may_hold_others), self.url, FIRST_PATIENCE_S)
        except UsageError:
            raise
        except Exception as error:  # Each store has errors of its own.
            raise UsageError(stores.redact(f"can't use --out {self.url}: {error}")) from None

    def write_record(self, record: dict[str, Any], replace: bool = True) -> None:
        """Write the record. Without `replace`, one that another command has just written stays."""
        url, content = f"{self.url}/{self.record_name}", json.dumps(record, indent=2).encode() + b"\n"
        write = stores.write_atomic if replace else stores.write_once
        try:
            with stores.writing(url):
                stores.with_retries(lambda: write(url, content), url)
        except stores.StoreError as error:
            raise UsageError(str(error)) from None

    def refusal(self, reason: str) -> UsageError:
        """Make the error for a folder that can't take this command's results."""
        return UsageError(stores.redact(f"{self.url} {reason}; choose another --out"))

    def _read(self, may_hold_others: bool) -> dict[str, Any] | None:
        store, path = stores.locate(self.url)
        with suppress(FileNotFoundError):
            if store.info(path)["type"] != "directory":
                raise self.refusal("is a file")
        names = stores.list_names(self.url)
        if self.record_name in names:
            return dict(json.loads(stores.read_bytes(f"{self.url}/{self.record_name}")))
        if may_hold_others or all(name.startswith(".") or name == "lost+found" for name in names):
            return None
        raise self.refusal(f"already holds something else, which is not {self.kind}")


def checked_url(url: str, option: str) -> str:
    """Make a folder's name absolute, and refuse one that names no store."""
    if not url:
        raise UsageError(f"{option} is empty")
    try:
        stores.locate(url := stores.absolute(url))
    except (ValueError, ImportError) as error:
        raise UsageError(stores.redact(f"can't use {option} {url}: {error}")) from None
    return url
