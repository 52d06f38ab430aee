"""Decides whether one track is there only when the telescope points at the source."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from radioray.candidates.beams import MOST_TOUCHING, sharing
from radioray.candidates.evidence import Finding, Patch, Strip, line_of, search
from radioray.candidates.line_filter import TIGHT_WINDOW, Line
from radioray.candidates.paths import Paths
from radioray.candidates.scan_hits import ScanHits

CANDIDATE, UNVERIFIED, IN_OFF, MISSING_FROM_ON = "candidate", "unverified", "seen_in_off", "missing_from_on"
LEAVES_BAND, OBSCURED = "leaves_band", "obscured"
IN_EVERY_ON_ONLY = (CANDIDATE, UNVERIFIED)

# The OFF scans show a signal if noise would do as well with less than this chance, which is therefore the
# share of true signals that is lost. It is shared among the searches.
OFF_CHANCE = 7e-4
TOGETHER_SHARE, ALONE_SHARE, APART_SHARE, UNSMEARED_SHARE = 0.4, 0.45, 0.1, 0.05
# The same for the ON scans without a hit, together. Each must then show this much of the signal.
ON_CHANCE, LEAST_ON_SNR = 1e-4, 3.0
# Scans could have shown a signal if it would reach this S/N in them. The OFF scans must also fall short
# of what it would reach, by so many sigmas.
SHOWN_AT_SNR, SHORT_BY_SIGMAS = 6.0, 3.5
# A source in a sidelobe is 30 dB fainter. Powers are known to 1 dB, and to so many sigmas of the noise.
SIDELOBE_POWER, POWER_ERROR, SIDELOBE_SIGMAS = 1e-3, 1.26, 2.0
# No difference of noise or shape makes a sidelobe of an OFF hit with this share of the ON hits' S/N.
NO_SIDELOBE_SNR = 0.02
# A scan's level may be its noise or its gain. Below this share of the others' it is taken for gain.
LOWEST_LEVEL = 0.25
# A scan is not measured if less than this share of the track has free pixels in it.
LEAST_COVER = 0.3
# A tone that steps or pulses, as setigen's do by default, is not smeared by its drift. That shape is tried
# too where the smear is so many widths.
UNSMEARED_FROM = 2.0
# Errors of position and shift in channels: of a track found in the pixels, and allowed in a single OFF scan.
FOUND_ERRORS = (0.5, 1.5)
ONE_OFF_ERRORS = (1.2, 1.0)
# A few hits may understate how far a path wanders: a single OFF scan is searched to this many times as far.
WANDER_ERROR = 2.0


@dataclass(frozen=True, eq=False)
class Signal:
    """One track: its `path` (a `Paths` of one), and for each scan its width and what its hit says.

    `hit_snrs` and `hit_widths_hz` are NaN for the scans without a hit.
    """

    path: Paths
    is_plain: bool
    widths_hz: np.ndarray
    hit_snrs: np.ndarray
    hit_widths_hz: np.ndarray

    def arc(self, index: int) -> np.ndarray:
        """Return its arc in a scan."""
        return self.path.arcs[0, index]

    def covariance(self, indices: Sequence[int]) -> np.ndarray:
        """Return the [scan, 3, scan, 3] covariance of its arcs in some scans."""
        return self.path.covariance[0][list(indices)][:, :, list(indices)]

    def line(self, scan: ScanHits, index: int) -> Line:
        """Return its shape in a scan."""
        return line_of(scan, self.arc(index), self.widths_hz[index])

    def loose_covariance(self, scan: ScanHits, index: int) -> np.ndarray:
        """Return the covariance of its arc in one scan, allowing for interference that strays."""
        own = self.path.covariance[0, index, :, index] * (1 if self.is_plain else WANDER_ERROR**2)
        return own + np.diag([*scan.in_channels(ONE_OFF_ERRORS), 0])


@dataclass(frozen=True, eq=False)
class Judgement:
    """A verdict and its evidence. The arrays have a row for each scan, and NaN for what was not measured.

    `is_on` includes the beams that share the signal. `expected_snrs` are what it would reach at its mean
    ON power.
    """

    verdict: str
    is_on: np.ndarray
    arcs: np.ndarray
    snrs: np.ndarray
    expected_snrs: np.ndarray
    off_chance: float = 0.0
    in_sidelobe: bool = False


def are_settled(
    hit_snrs: np.ndarray, scans: Sequence[ScanHits], is_on: np.ndarray, is_beside: np.ndarray
) -> np.ndarray:
    """Mark the rows of `hit_snrs[track, scan]` with OFF hits that no source in the sky could give.

    They are too bright for a sidelobe, and are not just in a few of the beams `is_beside` the ON one.
    """
    rates = hit_snrs / np.sqrt([scan.duration_s for scan in scans])
    is_bright = ~is_on & (rates > NO_SIDELOBE_SNR * np.nanmin(rates[:, is_on], axis=1, keepdims=True))
    return is_bright[:, ~is_beside].any(axis=1) | (is_bright.sum(axis=1) >= MOST_TOUCHING)


def judge(signal: Signal, is_on: np.ndarray, patches: Mapping[int, Patch], touching: np.ndarray) -> Judgement:
    """Measure a signal in each scan where it has no hit, and give its verdict.

    `patches` has the pixels around it, for each scan in whose band it lies. `touching[scan, scan]` marks
    the beams that may share it.
    """
    found, has_hit = _Measurements(signal, patches), np.isfinite(signal.hit_snrs)
    is_seen = is_on & (has_hit | found.measure_ons(is_on & ~has_hit))
    is_everywhere = is_seen[is_on].all()
    off_chance = found.measure_offs(~is_on & ~has_hit, is_thorough=is_everywhere)
    is_off = ~sharing(found.snrs >= LEAST_ON_SNR, found.snrs, is_on, touching)
    if (is_off != ~is_on).any():
        off_chance = found.measure_offs(is_off & ~has_hit, is_thorough=True)
    off_chance = 0.0 if has_hit[is_off].any() else off_chance
    snrs, (expected, least) = found.snrs, found.expected_snrs(is_seen)
    in_sidelobe = off_chance < OFF_CHANCE and _is_sidelobe(snrs[is_off], least[is_off])
    if off_chance < OFF_CHANCE and not in_sidelobe:
        verdict = IN_OFF
    elif not is_everywhere:
        verdict = _why_unseen(expected[is_on & ~is_seen], found.is_in_band[is_on & ~is_seen])
    else:
        verdict = (
            CANDIDATE if rules_out(np.fmax(snrs, found.loose_snrs)[is_off], expected[is_off]) else UNVERIFIED
        )
    return Judgement(verdict, ~is_off, signal.path.arcs[0], snrs, expected, off_chance, in_sidelobe)


def together(snrs: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """Combine scans as a matched filter would. Return their S/N, and what the signal would reach in them."""
    known = np.isfinite(snrs) & (expected > 0)
    depth = float(np.linalg.norm(expected[known]))
    return (float(snrs[known] @ expected[known]) / depth if depth else np.nan), depth


def _is_sidelobe(snrs: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether the OFF scans, together and each alone, show no more than a sidelobe would."""
    (snr, depth), most = together(snrs, expected), SIDELOBE_POWER * POWER_ERROR
    is_brighter = snrs - SIDELOBE_SIGMAS - 1 > most * np.nan_to_num(expected)
    return snr - SIDELOBE_SIGMAS <= most * depth and not is_brighter.any()


def _why_unseen(expected: np.ndarray, is_in_band: np.ndarray) -> str:
    """Give the verdict on a signal that some ON scans do not show, from what it would reach in those."""
    if (expected >= SHOWN_AT_SNR).any():
        return MISSING_FROM_ON
    return OBSCURED if is_in_band.all() else LEAVES_BAND


def rules_out(snrs: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether the OFF scans, at least half of them measured, rule out a signal at its ON power."""
    snr, depth = together(snrs, expected)
    # No signal is negative, so dips beyond the noise show how badly the baseline fits.
    depth /= max(float(np.sqrt(np.mean(np.fmin(snrs, 0) ** 2))), 1)
    is_measured = 2 * np.isfinite(snrs).sum() >= len(snrs)
    return is_measured and depth >= SHOWN_AT_SNR and depth - snr >= SHORT_BY_SIGMAS


def _noise(signal: Signal, patches: Mapping[int, Patch]) -> np.ndarray:
    """Return each scan's noise around a signal, in the files' units, allowing for a drop in gain."""
    levels, sigmas = np.full((2, len(signal.hit_snrs)), np.nan)
    for index, patch in patches.items():
        levels[index], sigmas[index] = patch.noise(signal.arc(index))
    is_power = levels > sigmas / 2
    if len(usual := levels[is_power & np.isfinite(signal.hit_snrs)]):
        sigmas[is_power] /= np.minimum(levels[is_power] / (LOWEST_LEVEL * usual.max()), 1)
    return sigmas


class _Measurements:
    """What the pixels say of one signal in each scan, filled in step by step.

    `depths` are the S/N of a signal whose power is one of the scan's `sigmas`. `loose_snrs` are the most
    that each OFF scan alone shows of a path that is not plain.
    """

    def __init__(self, signal: Signal, patches: Mapping[int, Patch]) -> None:
        self.signal, self.patches, self.snrs = signal, patches, signal.hit_snrs.copy()
        self.depths, self.is_in_band = np.full(len(self.snrs), np.nan), np.isfinite(self.snrs)
        self.sigmas, self.loose_snrs = _noise(signal, patches), np.full(len(self.snrs), np.nan)
        for index, patch in patches.items():
            if self.is_in_band[index]:
                line = line_of(patch.scan, signal.arc(index), signal.hit_widths_hz[index])
                template = line.template(line.reach(TIGHT_WINDOW))
                self.depths[index] = np.sqrt(template @ template * len(patch.field.values))

    def measure_ons(self, scans: np.ndarray) -> np.ndarray:
        """Search ON scans together. Mark the scans that show the signal, and narrow its path by them."""
        is_seen = np.zeros(len(self.snrs), bool)
        strips = self._strips(np.flatnonzero(scans).tolist())
        if not strips:
            return is_seen
        found = self._search(strips)
        for (index, strip), change, snr in zip(strips.items(), found.changes, found.snrs, strict=True):
            self._record(index, strip, snr, change if found.chance < ON_CHANCE else None)
        is_seen[list(strips)] = (found.chance < ON_CHANCE) & (self.snrs[list(strips)] >= LEAST_ON_SNR)
        arcs = self.signal.path.arcs[0, list(strips)] + found.changes
        for (index, strip), arc in zip(strips.items(), arcs, strict=True):
            if is_seen[index]:
                variances = strip.patch.scan.in_channels(FOUND_ERRORS) * max(strip.line.width / 3, 1) ** 2
                self.signal.path.measure(np.array([0]), index, arc[None], variances[None])
        return is_seen

    def measure_offs(self, scans: np.ndarray, is_thorough: bool) -> float:
        """Search OFF scans together, and return the chance that noise gives as much as they show.

        A signal that may yet be a candidate gets the `is_thorough` searches too.
        """
        strips = self._strips(np.flatnonzero(scans).tolist())
        for index, strip in strips.items():
            self._record(index, strip, 0.0)
        strips = {index: strip for index, strip in strips.items() if np.isfinite(self.snrs[index])}
        if not strips:
            return np.nan
        joint = self._search(strips)
        outcomes = [
            (joint.chance / TOGETHER_SHARE, joint.snrs),
            *(self._strays(strips) if is_thorough else ()),
        ]
        chance, snrs = min(outcomes, key=lambda outcome: outcome[0])
        self.snrs[list(strips)] = snrs if chance < OFF_CHANCE else joint.snrs
        return min(float(chance), 1.0)

    def _strays(self, strips: Mapping[int, Strip]) -> Iterator[tuple[float, np.ndarray]]:
        """Search for interference that comes and goes, strays from the track, or is not smeared.

        Yield each search's chance of noise, over its share, and the S/N that it finds in each scan.
        """
        alone = [self._search_alone(index, strip) for index, strip in strips.items()]
        chances, snrs = np.array([(finding.chance, finding.snr) for finding in alone]).T
        if not self.signal.is_plain:
            self.loose_snrs[list(strips)] = snrs
        yield len(alone) * chances.min() / ALONE_SHARE, snrs
        # Fisher's method, for a path too loose to be searched through all of the scans at once.
        yield chdtrc(2 * len(alone), -2 * np.log(chances.clip(1e-300)).sum()) / APART_SHARE, snrs
        if any(strip.line.smear > UNSMEARED_FROM * strip.line.fwhm for strip in strips.values()):
            sharp = self._search(self._strips(list(strips), is_smeared=False))
            yield sharp.chance / UNSMEARED_SHARE, sharp.snrs

    def expected_snrs(self, is_seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the signal's S/N in each scan at the mean and at the least of its powers where `is_seen`."""
        per_power = self.depths / self.sigmas
        known = is_seen & (per_power > 0)
        powers = self.snrs[known] / per_power[known] if known.any() else np.array([np.nan])
        return powers.mean() * per_power, powers.min() * per_power

    def _strips(self, indices: list[int], is_smeared: bool = True) -> dict[int, Strip]:
        """Filter the pixels of some scans around the signal's path, where it is in their band."""
        signal, strips = self.signal, {}
        for index in (each for each in indices if each in self.patches):
            patch = self.patches[index]
            line = signal.line(patch.scan, index)
            covariance = signal.loose_covariance(patch.scan, index)
            strips[index] = Strip.of(
                patch, signal.arc(index), covariance, line if is_smeared else replace(line, smear=0.0)
            )
        return strips

    def _search(self, strips: Mapping[int, Strip]) -> Finding:
        """Search strips together, each weighted by how deep it is."""
        depths = [np.sqrt(strip.response.weight.mean() * len(strip.centres)) for strip in strips.values()]
        shares = np.nan_to_num(depths / self.sigmas[list(strips)] * np.nanmin([*self.sigmas, np.inf]))
        return search(list(strips.values()), self.signal.covariance(list(strips)), shares.clip(1e-9))

    def _search_alone(self, index: int, strip: Strip) -> Finding:
        covariance = self.signal.loose_covariance(strip.patch.scan, index)
        return search([strip], covariance[None, :, None], np.ones(1))

    def _record(self, index: int, strip: Strip, snr: float, change: np.ndarray | None = None) -> None:
        """Note a scan's S/N and depth, if enough of the track lies on free pixels."""
        centres = strip.patch.centres(self.signal.arc(index))
        inside = (centres >= 0) & (centres < strip.patch.field.values.shape[1])
        self.is_in_band[index] = inside.mean() >= LEAST_COVER
        _, weights = strip.on_arc(change)
        if np.mean(weights > 0) >= LEAST_COVER:
            self.snrs[index], self.depths[index] = snr, np.sqrt(weights.sum())
