"""Removing from a run what no longer stands for an input: old failures, staged shards and second names."""

import os
from collections import defaultdict

from radioray.formats.reader import find_observations
from radioray.runs.identity import Listing
from radioray.runs.input_versions import Input
from radioray.runs.writer import Row, RunWriter
from radioray.storage import stores

# Beside its size, stamp and base name, these show that a file is one that was swept in another folder.
SAME_FILE = ("header", "n_hits", "flagged_fraction", "searched_fraction")


def forget_outdated_failures(writer: RunWriter, listing: Listing, sources: list[Input]) -> None:
    """Forget a failed pattern or folder that now has files, and a failed file that now has another name."""
    keys, places = {source.key for source in sources}, {source.place for source in sources}
    for key, row in writer.rows(listing.rows - listing.markers.keys() - keys).items():
        name = writer.places.present(row["observation"])
        if row["status"] == "failed" and (Input(name).place in places or find_observations(name) != [name]):
            writer.forget(key)


def clear_leftovers(writer: RunWriter, sources: list[Input], failed_names: set[str]) -> None:
    """Clear shards that were staged twice or are of an older version, and rows that an input has twice."""
    keys = {source.key for source in sources if source.stamp is not None}
    wanted = {source.version for source in sources if source.name in failed_names}
    writer.clear_staged(
        [each for each in writer.staged_versions() - wanted if each.partition(".")[0] in keys]
    )
    _forget_second_names(writer, [source for source in sources if source.name not in failed_names])


def _forget_second_names(writer: RunWriter, finished: list[Input]) -> None:
    """Forget the rows that a file got before it was moved, or from a sweep that ran meanwhile by a link."""
    keys, by_content = {source.key for source in finished}, defaultdict(list)
    for source in finished:
        by_content[source.marker.content, os.path.basename(source.place)].append(source)
    contents, by_place = (
        {content for content, _ in by_content},
        {each.marker.place: each for each in finished},
    )
    for key, markers in writer.listing().markers.items():
        if key in keys or markers[0].content not in contents:
            continue
        # Of two sweeps that each hold one of the names, only one gives way.
        if twin := by_place.get(markers[0].place):
            writer.forget(*((key, markers) if key > twin.key else (twin.key, [twin.marker])))
        elif (row := writer.row(key)) and _is_gone(name := writer.places.present(row["observation"])):
            alike = by_content[markers[0].content, os.path.basename(name)]
            if any(_is_same_file(row, writer.row(source.key) or {}) for source in alike):
                writer.forget(key, markers)


def _is_gone(name: str) -> bool:
    return stores.is_local(name) and not os.path.exists(name)


def _is_same_file(row: Row, other: Row) -> bool:
    return all(row[column] == other.get(column) for column in SAME_FILE)
