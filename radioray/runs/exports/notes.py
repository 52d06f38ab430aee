"""A run's notes of what was made from it, so that a later sweep can say what has gone out of date."""

import contextlib
import json

from radioray.runs.markers import name_hash
from radioray.runs.run import Run
from radioray.storage import stores

NOTES = "exports"


def note_export(run: Run, folder: str, format: str, digest: str) -> None:
    """Note an export in its run, unless that is someone else's and can only be read."""
    what = stores.redact(f"the {format} export in {folder}")
    with contextlib.suppress(OSError):
        stores.write_atomic(f"{run.url}/{NOTES}/{name_hash(what)}", json.dumps([what, digest]).encode())


def stale_results(run: Run) -> list[str]:
    """Name the events and the exports that were made before the run last changed."""
    names = [name for name in stores.list_names(f"{run.url}/{NOTES}") if name[0] != "."]
    notes = [json.loads(stores.read_bytes(f"{run.url}/{NOTES}/{name}")) for name in names]
    digest = run.digest if notes else ""
    exports = [what for what, made_from in notes if made_from != digest]
    return ["the events (run cadence and report again)"] * run.has_stale_events + exports
