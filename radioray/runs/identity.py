"""One file is one input, however it is reached: matches the inputs of a sweep to those that a run has.

An input's rows are filed under a *key*, the hash of the name by which it was first swept. Its marker in
`done/` also holds hashes of its *content* (size and stamp) and of its *place* (its path with links resolved,
or its URL without credentials), so that one listing tells what is done, under whatever name.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from radioray.runs.input_versions import Input
from radioray.runs.markers import Marker, name_hash
from radioray.runs.places import Places


@dataclass(frozen=True)
class Listing:
    """What a run's folders hold. `rows` has the keys in `observations`; `whole`, those in every table."""

    markers: dict[str, list[Marker]] = field(default_factory=dict)
    rows: set[str] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)

    def is_done(self, source: Input) -> bool:
        """Tell whether this very version of an input is in the tables, and no other was put there with it."""
        contents = {marker.content for marker in self.markers.get(source.key, ())}
        return contents == {source.marker.content} and source.key in self.whole


def identified(sources: Iterable[Input], listing: Listing, places: Places) -> list[Input]:
    """List the inputs once each. One that the run knows by another name takes the key that it has there."""
    unique = _once_each(sources)
    by_place = {marker.place: key for key, markers in listing.markers.items() for marker in markers}
    own_keys = {source.key for source in unique}
    found = []
    for source in unique:
        known = [by_place.get(name_hash(place)) for place in (source.place, *places.earlier(source.place))]
        known += [key for key in map(name_hash, places.earlier(source.name)) if key in listing.rows]
        # A key that is another input's own belongs to a link that now leads elsewhere.
        key = next((key for key in known if key and (key == source.key or key not in own_keys)), source.key)
        is_plain = key == source.key and key not in listing.rows
        found.append(source if is_plain else _in_run(source, key, listing))
    return found


def _in_run(source: Input, key: str, listing: Listing) -> Input:
    markers = tuple(listing.markers.get(key, ()))
    return replace(source, adopted_key=key, earlier_markers=markers, has_row=key in listing.rows)


def _once_each(sources: Iterable[Input]) -> list[Input]:
    """Merge URLs that differ only in their credentials, unless the files behind them prove to differ."""
    by_name = defaultdict(list)
    for source in sources:
        by_name[source.name].append(source)
    return [_merged(alike) for alike in by_name.values()]


def _merged(alike: list[Input]) -> Input:
    readable = [source for source in alike if not source.error] or alike[:1]
    if len({(source.size_bytes, source.stamp) for source in readable}) == 1:
        return readable[0]
    cause = "different files have this URL, but for a parameter that is taken for a secret and left out"
    return replace(alike[0], error=f"{alike[0].name}: {cause}")
