"""Keep one of two neighbouring tiles' views of a track."""

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.tracks import Track


def without_twins(tracks: np.ndarray) -> np.ndarray:
    """Return the tracks by tile in time and then by channel, with the stronger of each pair of twins."""
    if len(tracks) < 2:
        return tracks
    tracks = tracks.take(np.lexsort((tracks["tile_channel"], tracks["centre"], tracks["tile_sample"])))
    return tracks.compress(_kept(tracks))


@kernel
def twin_slack(track: Track) -> float:
    """Return how many channels apart two tiles may place the centre of a track."""
    # They may differ by a few samples on when it is lit.
    is_partial = track.first > track.tile_sample or track.wander > 0
    return (
        1.5 + 0.5 * np.hypot(track.fwhm, track.smear) + 2 * track.wander + 2 * abs(track.slope) * is_partial
    )


@kernel
def _kept(tracks: np.ndarray) -> np.ndarray:
    kept = np.ones(len(tracks), np.bool_)
    for i, track in enumerate(tracks):
        slack = twin_slack(track)
        for j in range(i + 1, len(tracks)):
            other = tracks[j]
            if other.centre > track.centre + slack or other.tile_sample != track.tile_sample:
                break
            shared = min(track.stop, other.stop) - max(track.first, other.first)
            parallel = shared > 0 and abs(other.slope - track.slope) * shared < 3 * slack
            if kept[i] and kept[j] and parallel and other.tile_channel != track.tile_channel:
                kept[i if other.snr > track.snr else j] = False
    return kept
