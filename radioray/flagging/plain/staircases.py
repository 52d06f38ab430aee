"""Plateaus in a profile, found by their edges.

A bandpass and the sky change smoothly, so a *staircase* of only the sharp steps in a profile is flat for
them. A plateau is where it stands above its usual height, and above some point to each side. The profile
itself must then bear that out. Profiles are logarithmic, and NaN in them is missing.
"""

import math
from typing import NamedTuple

import numpy as np

from radioray.compiled.kernel import KEEP_NAN, kernel
from radioray.flagging.robust import MIDDLE, running_middle, shifted

CLEAR_HEIGHT = math.log(4)  # gains and the sky differ by less; a lower plateau needs more evidence
SIDE = 12  # steps that are compared inside and outside an edge

_FAR_SIDE = 40  # beyond a null of the sky, or a notch, the profile is as high again
_EDGE_JUMPS = 7.0  # an edge is this many times the usual jump beside it, which is about 6 σ
_USUAL_QUANTILE = 0.65
_ROUNDING = 1e-4  # of float32, in a profile without noise
_SHARP_SHARE, _SHARP_REACH = 0.65, 4  # an edge is this share of the change over that many more steps a side
_TREND_REACH = 4
_BASE_QUANTILE = 0.3  # so a plateau may fill 70% of a profile
_STAIR_DEVIATIONS = 6.0  # a low plateau must be alone on a flat staircase, unlike one of many gains
_PEAK_SHARE = 0.4  # below this share of its peak, a height may be the staircase's own drift
_HEIGHT_STEPS = 3.0  # a plateau is this many times as high as the usual step beside it
_DOUBLED_AT = 100  # or twice that if it is this long, since a mistake then costs more
_SOLID_SHARE = 0.95  # of a low plateau must be raised: the sky between two nulls is not
_SAMPLED = 64  # values that stand for any more in a quantile


class Search(NamedTuple):
    """What to look for in a profile. Lengths are in its own steps: channels, or samples."""

    shortest: int
    reach: int  # of the median that takes out what is too short to matter
    edge: int  # an edge is complete within this many steps to each side
    least_height: float = 0.0
    open_height: float = math.log(8)  # for one with a single edge: spliced bands differ by less


class Plateau(NamedTuple):
    """A stretch of one profile and its height. Steps that lie below `floor` are not part of it."""

    profile: int
    start: int
    stop: int
    height: float
    floor: float


def find_plateaus(profiles: np.ndarray, smooth: np.ndarray, search: Search) -> list[Plateau]:
    """List the plateaus in `profiles[profile, step]`, whose running median is `smooth`."""
    jumps = shifted(smooth, search.edge) - shifted(smooth, -search.edge)
    trend = running_middle(jumps, _TREND_REACH, 2 * search.edge + 1, MIDDLE)
    return _find_plateaus(profiles, smooth, np.abs(jumps - trend), trend / (2 * search.edge), search)


@kernel(fastmath=KEEP_NAN)
def _find_plateaus(
    profiles: np.ndarray, smooth: np.ndarray, jumps: np.ndarray, slopes: np.ndarray, search: Search
) -> list[Plateau]:
    found = []
    heights, scratch = np.empty(profiles.shape[1], np.float32), np.empty(_SAMPLED, np.float32)
    for index in range(len(profiles)):
        if not _staircase(smooth[index], jumps[index], slopes[index], search.edge, heights, scratch):
            continue
        _to_heights(heights, search, scratch)
        start, stop = _next_run(heights, 0)
        while stop > start:
            if stop - start >= search.shortest:
                plateau = _measured(index, profiles[index], start, stop, search, scratch)
                if plateau.height > search.least_height:
                    found.append(plateau)
            start, stop = _next_run(heights, stop)
    return found


@kernel(allocates=False, fastmath=KEEP_NAN)
def _staircase(
    smooth: np.ndarray,
    jumps: np.ndarray,
    slopes: np.ndarray,
    edge: int,
    stairs: np.ndarray,
    scratch: np.ndarray,
) -> bool:
    """Write the sum of a profile's sharp steps to `stairs`, and tell whether it has any."""
    least = _EDGE_JUMPS * sampled_quantile(jumps, 0, len(jumps), _USUAL_QUANTILE, scratch) + _ROUNDING
    done, height = 0, 0.0
    for at in range(edge, len(smooth) - edge):
        if jumps[at] > least and _is_edge(smooth, jumps, slopes[at], at, edge, scratch):
            for step in range(done, at + edge + 1):
                change = smooth[step] - smooth[step - 1] - slopes[step] if step > at - edge else 0.0
                height += change if change == change else 0.0
                stairs[step] = height
            done = at + edge + 1
    for step in range(done, len(stairs)):
        stairs[step] = height
    return done > 0


@kernel(allocates=False, fastmath=KEEP_NAN)
def _is_edge(
    smooth: np.ndarray, jumps: np.ndarray, slope: float, at: int, edge: int, scratch: np.ndarray
) -> bool:
    """Tell whether a jump is sharp, and far larger than those on its quieter side."""
    low, high = max(at - edge - _SHARP_REACH, 0), min(at + edge + _SHARP_REACH, len(smooth) - 1)
    if jumps[at] < _SHARP_SHARE * abs(smooth[high] - smooth[low] - (high - low) * slope):
        return False
    before = sampled_quantile(jumps, at - 2 * (edge + SIDE), at - 2 * edge, _USUAL_QUANTILE, scratch)
    after = sampled_quantile(jumps, at + 2 * edge + 1, at + 2 * (edge + SIDE) + 1, _USUAL_QUANTILE, scratch)
    return not jumps[at] <= _EDGE_JUMPS * np.fmin(before, after)


@kernel(fastmath=KEEP_NAN)
def _to_heights(stairs: np.ndarray, search: Search, scratch: np.ndarray) -> None:
    """Turn a staircase into its height above its base and a point to each side; 0 where that is unclear."""
    size = len(stairs)
    base, usual = (
        sampled_quantile(stairs, 0, size, _BASE_QUANTILE, scratch),
        sampled_quantile(stairs, 0, size, 0.5, scratch),
    )
    work = np.empty(size, np.float32)
    for step in range(size):
        work[step] = abs(stairs[step] - usual)
    least = min(_STAIR_DEVIATIONS * sampled_quantile(work, 0, size, 0.5, scratch), CLEAR_HEIGHT)
    before = after = np.inf
    for step in range(size - 1, -1, -1):
        after = work[step] = min(after, stairs[step])
    for step in range(size):
        before = min(before, stairs[step])
        closed, over_usual = stairs[step] - max(before, work[step], base), stairs[step] - usual
        stairs[step] = over_usual if over_usual > search.open_height else closed if closed > least else 0.0
    start, stop = _next_run(stairs, 0)
    while stop > start:
        peak = 0.0
        for step in range(start, stop):
            peak = max(peak, stairs[step])
        for step in range(start, stop):
            stairs[step] *= stairs[step] > min(_PEAK_SHARE * peak, CLEAR_HEIGHT)
        start, stop = _next_run(stairs, stop)


@kernel(allocates=False, fastmath=KEEP_NAN)
def _measured(
    index: int, profile: np.ndarray, start: int, stop: int, search: Search, scratch: np.ndarray
) -> Plateau:
    """Measure a stretch in the profile itself, where a false or a missed edge shows. Height 0 rejects it."""
    first = sampled_quantile(profile, start, min(start + SIDE, stop), 0.5, scratch)
    last = sampled_quantile(profile, max(stop - SIDE, start), stop, 0.5, scratch)
    before, after = _sides(profile, start, stop, SIDE, scratch)
    height, floor = np.fmin(first - before, last - after), np.fmin(before, after)
    floor += min(height, CLEAR_HEIGHT) / 3
    drop = max(height / 2, height - CLEAR_HEIGHT)
    start, stop = max(start - search.edge, 0), min(stop + search.edge, len(profile))
    while start < stop and not profile[start] > first - drop:
        start += 1
    while start < stop and not profile[stop - 1] > last - drop:
        stop -= 1
    is_plateau = stop - start >= search.shortest and height > _least_height(profile, start, stop, scratch)
    # A slope has little of its height right at one place.
    rise, fall = (
        _step_at(profile, start, 2 * search.edge, scratch),
        -_step_at(profile, stop, 2 * search.edge, scratch),
    )
    is_plateau &= not rise < _SHARP_SHARE * min(first - before, 2 * CLEAR_HEIGHT)
    is_plateau &= not fall < _SHARP_SHARE * min(last - after, 2 * CLEAR_HEIGHT)
    if is_plateau and height < CLEAR_HEIGHT:
        before, after = _sides(profile, start, stop, _FAR_SIDE, scratch)
        is_solid = sampled_quantile(profile, start, stop, 1 - _SOLID_SHARE, scratch) > floor
        is_plateau = is_solid and np.fmin(first - before, last - after) > height / 2
    return Plateau(index, start, stop, height if is_plateau else 0.0, floor)


@kernel(allocates=False, fastmath=KEEP_NAN)
def _sides(profile: np.ndarray, start: int, stop: int, side: int, scratch: np.ndarray) -> tuple[float, float]:
    """Return a profile's median just before a stretch, and just after it."""
    return sampled_quantile(profile, start - side, start, 0.5, scratch), sampled_quantile(
        profile, stop, stop + side, 0.5, scratch
    )


@kernel(allocates=False, fastmath=KEEP_NAN)
def _step_at(profile: np.ndarray, at: int, side: int, scratch: np.ndarray) -> float:
    """Return how far a profile rises right at a place."""
    before, after = _sides(profile, at, at, side, scratch)
    return after - before


@kernel(allocates=False, fastmath=KEEP_NAN)
def _least_height(profile: np.ndarray, start: int, stop: int, scratch: np.ndarray) -> float:
    """Return the height that a stretch needs, given how much the profile steps about beside it."""
    count = 0
    for distance in range(1, 2 * SIDE):
        for step in (start - distance, stop + distance):
            if 0 < step < len(profile):
                scratch[count] = abs(profile[step] - profile[step - 1])
                count += 1
    usual = sampled_quantile(scratch, 0, count, 0.5, scratch)
    least = _HEIGHT_STEPS * usual * (1 + (stop - start) / _DOUBLED_AT)
    return np.fmin(least, max(_HEIGHT_STEPS * usual, CLEAR_HEIGHT))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _next_run(heights: np.ndarray, start: int) -> tuple[int, int]:
    """Return the next stretch of heights above 0, which is empty if there is none."""
    while start < len(heights) and not heights[start] > 0:
        start += 1
    stop = start
    while stop < len(heights) and heights[stop] > 0:
        stop += 1
    return start, stop


@kernel(allocates=False, fastmath=KEEP_NAN)
def sampled_quantile(values: np.ndarray, start: int, stop: int, share: float, scratch: np.ndarray) -> float:
    """Return a quantile of as many evenly spread `values[start:stop]` as `scratch` holds; NaN if none."""
    start, stop, count = max(start, 0), min(stop, len(values)), 0
    for index in range(start, stop, max(stop - start - 1, 0) // len(scratch) + 1):
        value, place = values[index], count
        if value == value:
            while place and scratch[place - 1] > value:
                scratch[place] = scratch[place - 1]
                place -= 1
            scratch[place], count = value, count + 1
    return (
        (scratch[int(share * count)] + scratch[max(math.ceil(share * count) - 1, 0)]) / 2 if count else np.nan
    )
