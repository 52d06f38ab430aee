"""Find what each fit belongs to: a line, a flash, a curve, a wandering tone or one hot pixel."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.blips import TOUCHING_SLOPE
from radioray.detection.search.curves import refit, settle
from radioray.detection.search.fit import CELL_FWHM, CENTRE, FWHM, SHIFT, SMEARED
from radioray.detection.search.follow import fit_path, follow
from radioray.detection.search.measure import measure
from radioray.detection.search.spans import span_snr
from radioray.detection.search.template import MIN_FWHM, half_extent, line_width
from radioray.detection.search.tracks import HUMP_FWHM, TRACK, Limits, Track, adopt_best_way, lay, lit_sums

# A track is followed if it varies by this many standard deviations, or is wide enough to hide a wander.
FOLLOW_SIGMAS, FOLLOW_FWHM = 3.0, 2.5
# A followed course needs this many steps, and must add this share to the squared S/N of a parabola.
LEAST_STEPS, WANDER_GAIN = 4, 0.05
# A track is still lit where it has this share of its mean power, at this S/N.
LEFT_POWER, LEFT_SNR = 0.6, 4.0
# A hump of this S/N is taken out even if it is no hit, for it would hide the tones on it.
HUMP_SNR = 7.0
# Two pixels can be one signal if their heights are within this ratio.
PARTNER_RATIO = 3.0


@kernel
def shape_fits(
    values: np.ndarray,
    usable: np.ndarray,
    proposals: np.ndarray,
    fits: np.ndarray,
    floor: float,
    limits: Limits,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a measured `TRACK` for each proposal, and the tracks' courses.

    Where one bright sample made or marred a fit, the track is whatever that sample belongs to: a flash,
    a curve, or only itself. Fits under the S/N `floor` are left unmeasured.
    """
    tracks, courses = np.zeros(len(fits), TRACK), np.empty((len(fits), 2, len(values)))
    for i, proposal in enumerate(proposals):
        track, course, is_single = tracks[i], courses[i], proposal.stop - proposal.first == 1
        track.first, track.stop, track.excess = proposal.first, proposal.stop, -np.inf
        adopt_best_way(values, usable, fits[i], track, limits)
        same = _same_hump(proposals, fits, i)
        if same < i and is_taken(tracks[same]):
            tracks[i] = tracks[same]
            _copy(courses[same], course)
        elif track.snr >= (HUMP_SNR if track.fwhm > HUMP_FWHM else floor) and not is_single:
            _refine(values, usable, tracks[i : i + 1], course, floor, limits)
        else:
            track.centre, track.shift, track.fwhm = proposal.centre, proposal.shift, CELL_FWHM * proposal.cell
            lay(track, course)
        if track.spiky or track.stop - track.first == 1 or (not is_taken(track) and proposal.snr > floor):
            _from_brightest(values, usable, tracks[i : i + 1], course, floor, limits)
    return tracks, courses


@kernel
def is_taken(track: Track) -> bool:
    """Tell whether a track is to be taken out of the pixels."""
    is_hump = track.fwhm > HUMP_FWHM and track.snr > HUMP_SNR and track.excess > -np.inf
    return (track.excess >= 0 or is_hump) and not track.spiky


@kernel
def _same_hump(proposals: np.ndarray, fits: np.ndarray, index: int) -> int:
    """Return the first proposal whose fit climbed to the same hump as this one's."""
    fit, proposal = fits[index, SMEARED], proposals[index]
    for i in range(index if fit[FWHM] > HUMP_FWHM else 0):
        other = fits[i, SMEARED]
        apart = max(
            abs(other[CENTRE] - fit[CENTRE]), abs(other[FWHM] - fit[FWHM]), abs(other[SHIFT] - fit[SHIFT]) / 4
        )
        if (
            3 * apart < fit[FWHM]
            and proposals[i].first == proposal.first
            and proposals[i].stop == proposal.stop
        ):
            return i
    return index


@kernel
def _from_brightest(
    values: np.ndarray,
    usable: np.ndarray,
    tracks: np.ndarray,
    course: np.ndarray,
    floor: float,
    limits: Limits,
) -> None:
    """Replace a track by the one through its brightest sample, if that is a spike."""
    spikes, spike_course = np.zeros(1, TRACK), np.empty_like(course)
    track, spike = tracks[0], spikes[0]
    sums, most = lit_sums(values, usable, track, course), 0.0
    for i in range(sums.shape[1]):
        snr = sums[0, i] / math.sqrt(sums[1, i] + 1e-6)
        spike.first, most = (track.first + i, snr) if snr > most else (spike.first, most)
    if most < floor - 1:
        return
    reach = int(line_width(track.fwhm, track.smear)) + 1
    spike.stop, spike.fwhm = spike.first + 1, max(reach / 2, MIN_FWHM)
    spike.centre = _brightest_near(values[spike.first], course[0, spike.first], reach)
    refit(values, usable, spike, spike_course, floor, limits)
    measure(values, usable, spike, spike_course, limits)
    if spike.excess < 0:
        return
    for side in (0, -1, 1):
        tracks[0] = spikes[0]
        if side == 0 or _join_partner(values, track, side, limits):
            _refine(values, usable, tracks, course, floor, limits)
            if is_taken(track) and track.stop - track.first > 1:
                return
    tracks[0] = spikes[0]
    _copy(spike_course, course)


@kernel
def _brightest_near(row: np.ndarray, channel: float, reach: int) -> int:
    middle = min(max(round(channel), 0), len(row) - 1)
    low = max(middle - reach, 0)
    return low + int(row[low : middle + reach + 1].argmax())


@kernel
def _join_partner(values: np.ndarray, track: Track, side: int, limits: Limits) -> bool:
    """Run a spike on to a like one in the sample beside it, as a fast line that is not smeared would go."""
    sample, steepest = track.first + side, int(limits.max_shift / (len(values) - 1)) + 1
    if not 0 <= sample < len(values) or track.fwhm > HUMP_FWHM:
        return False
    here = _brightest_near(values[track.first], track.centre, np.int64(1))
    there = _brightest_near(values[sample], track.centre, steepest)
    ratio = values[sample, there] / values[track.first, here]
    if (
        not 1 / PARTNER_RATIO < ratio < PARTNER_RATIO
        or values[sample, there] < LEFT_SNR
        or abs(there - here) < TOUCHING_SLOPE
    ):
        return False
    track.first, track.stop = min(track.first, sample), max(track.first, sample) + 1
    track.centre, track.shift, track.smear = (track.centre + there) / 2, (there - track.centre) * side, 0.0
    track.fwhm = max(track.fwhm, 2.0)
    return True


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for sample in range(source.shape[1]):
        target[0, sample], target[1, sample] = source[0, sample], source[1, sample]


@kernel
def _refine(
    values: np.ndarray,
    usable: np.ndarray,
    tracks: np.ndarray,
    course: np.ndarray,
    floor: float,
    limits: Limits,
) -> None:
    """Give the one track in `tracks` its best shape, and measure it."""
    track = tracks[0]
    lay(track, course)
    settle(values, usable, track, course, floor, limits)
    is_whole = track.stop - track.first == len(values)
    if is_whole and track.fwhm < FOLLOW_FWHM and not track.bend and track.variation < FOLLOW_SIGMAS:
        return
    rivals, courses = np.zeros(2, TRACK), np.empty((2, 2, len(values)))
    parabola, free = rivals[0], rivals[1]
    first, stop, n_steps = follow(values, usable, track, course, limits, courses[1, 0])
    if n_steps < 2:
        return
    free.first, free.stop, free.fwhm = first, stop, track.fwhm
    fit_path(values, usable, free, courses[1], n_steps, limits)
    if free.snr**2 < track.snr**2 and not track.spiky:
        return
    rivals[0] = rivals[1]
    refit(values, usable, parabola, courses[0], floor, limits)
    settle(values, usable, parabola, courses[0], floor, limits)
    for i in range(2 if n_steps >= LEAST_STEPS else 1):
        if _merit(rivals[i]) > _merit(track) * (1 + WANDER_GAIN * i) and not _leaves_behind(
            values, usable, track, course, rivals[i], courses[i]
        ):
            tracks[0] = rivals[i]
            _copy(courses[i], course)


@kernel
def _leaves_behind(
    values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray, rival: Track, other: np.ndarray
) -> bool:
    """Tell whether a track stays lit where a rival has left it. The rival then took a turn at a crossing."""
    sums, total, weight, count = lit_sums(values, usable, track, course), 0.0, 1e-12, 0
    for i, sample in enumerate(range(track.first, track.stop)):
        apart = abs(course[0, sample] - other[0, sample])
        if apart > 1 + half_extent(track.fwhm, course[1, sample]) + half_extent(rival.fwhm, other[1, sample]):
            total, weight, count = total + sums[0, i], weight + sums[1, i], count + 1
    power = span_snr(sums, np.int64(0), sums.shape[1])[1]
    return (
        count > 1
        and not track.spiky
        and total > max(LEFT_POWER * power * weight, LEFT_SNR * math.sqrt(weight))
    )


@kernel
def _merit(track: Track) -> float:
    return 0.0 if track.spiky else max(track.snr**2 - 2 * track.trials, 0.0)
