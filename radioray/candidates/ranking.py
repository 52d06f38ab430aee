"""Puts a run's events in order of interest."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from radioray.candidates.events import EVENTS
from radioray.candidates.grouping import Cadence
from radioray.candidates.recurrence import recurrence_columns
from radioray.candidates.verdicts import CANDIDATE, IN_EVERY_ON_ONLY
from radioray.runs.run import Run

# Being in more ON scans than this does not raise a signal's rank.
ENOUGH_ON_SCANS = 3


def ranked(events: pa.Table, cadences: Sequence[Cadence], run: Run) -> pa.Table:
    """Sort and number events: candidates first, then the unverified, then the rest.

    The first two go by how few other sources show them, then by their ON scans, drifting before steady, and
    by S/N.
    """
    is_kept = np.isin(events["verdict"].to_numpy(), IN_EVERY_ON_ONLY)
    kept, rest = events.filter(is_kept), events.filter(~is_kept)
    if len(kept):
        for name, values in recurrence_columns(kept, cadences, run.hits_of, run.parts("hits")).items():
            kept = _with_column(kept, name, values)
    merits = (
        kept["is_steady"].to_numpy(),
        -np.minimum(kept["n_on"].to_numpy(), ENOUGH_ON_SCANS),
        kept["other_sources"].to_numpy(),
        kept["verdict"].to_numpy() != CANDIDATE,
    )
    events = pa.concat_tables([_sorted(kept, *merits), _sorted(rest)])
    return _with_column(events, "rank", np.arange(1, len(events) + 1))


def _sorted(events: pa.Table, *keys: np.ndarray) -> pa.Table:
    """Sort by some keys, the last of them first, and then by S/N."""
    cadence, frequency, on_snr = (events[name].to_numpy() for name in ("cadence", "frequency_mhz", "on_snr"))
    return events.take(np.lexsort((cadence, frequency, -on_snr, *keys)))


def _with_column(events: pa.Table, name: str, values: Sequence | np.ndarray) -> pa.Table:
    field = EVENTS.field(name)
    return events.set_column(EVENTS.get_field_index(name), field, pa.array(values, field.type))
