"""Interference added at known places to every real file: what radioray and AOFlagger miss.

    python -m benchmarks.real_interference [--flagger MODEL_DIR] [--plots FOLDER] [TELESCOPE ...]

The shapes are plain rectangles of 3 to 30 times the local noise, drawn here and not as in training. As real
interference does, each lies in all products that share its axes, with a strength and a phase of its own in
each. A false flag is one on a quiet pixel (see `real_files`), so faint real interference counts as false.
AOFlagger gets each baseline's polarizations together, and each scan and window apart. Both flaggers are run
at many settings, and are credited with their best at each rate of false flags, or the best mix of two.
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.real_files import TELESCOPES, groups_of, noise, obvious_and_quiet, parts
from radioray.flagging.compact.flagger import CompactFlagger
from radioray.flagging.compact.pooling import WIDEST_POOLED_HZ
from radioray.flagging.peers import aoflagger_mask
from radioray.models import stored_model
from radioray.runs.rectangles import rectangles_to_mask
from radioray.text_tables import markdown
from radioray.tiling import Window

LEVELS_SIGMA = (3, 30)
# Ranges of (samples, channels): lines, bursts, patches and single pixels, each cut to a quarter of the band.
SHAPES = (((10, 60), (1, 3)), ((1, 3), (20, 200)), ((3, 10), (3, 12)), ((1, 2), (1, 2)))
COVERED_SHARE = 0.04
LEAST_PIXELS, MOST_REPEATS = 4e5, 8  # a small file is used again, with other interference
RATES = (0.001, 0.01)
THRESHOLDS = (None, 0.01, 0.1, 0.95, 0.9999)
PEER_SETTINGS = [(1, 0.2, True), *itertools.product((1, 1.5, 2.5, 5, 15), (0, 0.2), [False])]


def strengths(geometry, rng):
    """Draw [time, channel] in σ. In Hz-wide channels a line is a signal, so there are only bursts."""
    added = np.zeros((geometry.n_samples, geometry.n_channels), np.float32)
    for index in itertools.count(rng.integers(len(SHAPES))):
        if np.mean(added > 0) >= COVERED_SHARE:
            return added
        samples, channels = (rng.integers(*limits) for limits in SHAPES[index % len(SHAPES)])
        sizes = min(samples, geometry.n_samples), min(channels, max(geometry.n_channels // 4, 1))
        sizes = (1, geometry.n_channels) if abs(geometry.foff_hz) < WIDEST_POOLED_HZ else sizes
        starts = [rng.integers(length - size + 1) for length, size in zip(added.shape, sizes, strict=True)]
        region = tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
        added[region] = np.exp(rng.uniform(*np.log(LEVELS_SIGMA)))


def injected(group, sigma, rng):
    """Return the group with interference, and its mask. Samples of few bits stay on their levels."""
    n_products, n_samples, n_channels = group.pixels.shape
    added = strengths(group.geometry, rng) * rng.uniform(0.7, 1.3, (n_products, 1, 1))
    if n_samples * n_channels == 1:
        added = added * (rng.random(added.shape) < COVERED_SHARE)
    change = np.nan_to_num(added * sigma)
    if np.iscomplexobj(group.pixels):
        is_auto = np.nanmax(np.abs(np.nan_to_num(group.pixels.imag)), axis=(1, 2), keepdims=True) == 0
        turns = rng.random((n_products, 1, 1)) + rng.random((n_products, n_samples, 1)) / 4
        pixels = group.pixels + change * np.where(is_auto, 1, np.exp(2j * np.pi * turns))
    elif np.array_equal(group.pixels, np.rint(group.pixels)) and group.pixels.max() < 256:
        top = 2 ** int(group.pixels.max()).bit_length() - 1
        pixels = np.minimum(np.rint(group.pixels + change), top)
    else:
        pixels = group.pixels + change
    return group._replace(pixels=pixels.astype(group.pixels.dtype)), change > 0


def cases_of(groups, rng):
    """List (group, true mask, quiet mask) for each group, as many times as its file needs."""
    sizes = defaultdict(int)
    for group in groups:
        sizes[group.file] += group.pixels.size
    for group in groups:
        sigma, quiet = noise(group), obvious_and_quiet(group)[1]
        for _ in range(int(np.clip(LEAST_PIXELS // sizes[group.file], 1, MOST_REPEATS))):
            changed, truth = injected(group, sigma, rng)
            yield changed, truth & quiet, ~truth & quiet


def our_mask(flagger, group):
    """Flag a group as a sweep does."""
    mask, whole = np.zeros(group.pixels.shape, bool), Window.whole(group.geometry)
    for tile in flagger.tiling(group.geometry).tiles(group.geometry):
        pixels = group.pixels[:, *tile.read.within(whole)]
        if len(pixels) > 1 or np.iscomplexobj(pixels):
            found = flagger.flag_together(pixels, tile, group.geometry) > 0
        else:
            found = rectangles_to_mask(flagger.flag(pixels[0], tile, group.geometry), tile.owned)
        mask[:, *tile.owned.within(whole)] = found
    return mask


def peer_mask(setting, group):
    baselines, mask = defaultdict(list), np.zeros(group.pixels.shape, bool)
    for index, product in enumerate(group.products):
        baselines[product.partition(":")[0]].append(index)
    for part, indices in itertools.product(parts(group.geometry), baselines.values()):
        if np.isfinite(pixels := group.pixels[part][indices]).any():
            # Exact zeros are given to it as earlier flags.
            pixels = np.where(pixels == 0, np.nan, pixels) if np.iscomplexobj(pixels) else pixels
            mask[part][indices] = aoflagger_mask(pixels, *setting)
    return mask


def rates(flag, cases):
    """Return the share of quiet pixels that is flagged, and the share of interference that is missed."""
    counts = np.zeros((2, 2))
    for group, truth, quiet in cases:
        mask = flag(group)
        counts += [[mask[quiet].sum(), quiet.sum()], [(~mask[truth]).sum(), truth.sum()]]
    return tuple(counts[:, 0] / counts[:, 1])


def missed_at(points, false_rate):
    """Return the least that is missed at this rate, by one setting or a mix of two, or with no flags."""
    points = [(0.0, 1.0), *points]
    mixes = [
        np.interp(false_rate, [low[0], high[0]], [low[1], high[1]])
        for low, high in itertools.product(points, points)
        if low[0] <= false_rate < high[0]
    ]
    return min(mixes + [missed for rate, missed in points if rate <= false_rate])


def compare(model, cases, thresholds=THRESHOLDS, peer_settings=PEER_SETTINGS):
    """Return each flagger's `rates` at each of its settings, of which the default is the first."""
    flaggers = [CompactFlagger(model, threshold=threshold) for threshold in thresholds]
    ours = [rates(lambda group, flagger=flagger: our_mask(flagger, group), cases) for flagger in flaggers]
    return ours, [rates(lambda group, each=each: peer_mask(each, group), cases) for each in peer_settings]


def row(telescope, ours, theirs):
    at_rates = {
        f"missed at {rate:.1%} false": f"{missed_at(ours, rate):.1%} / {missed_at(theirs, rate):.1%}"
        for rate in RATES
    }
    defaults = {"radioray's default": ours[0], "AOFlagger's default": theirs[0]}
    return {"telescope": telescope, **at_rates} | {
        name: f"{missed:.1%} at {false:.2%}" for name, (false, missed) in defaults.items()
    }


def plot(path, flagger, cases):
    """Draw each file's first products and both masks. Misses are black, and false flags red."""
    import matplotlib.pyplot as plt

    files = {
        group.file: (group, truth, quiet)
        for group, truth, quiet in sorted(cases, key=lambda case: case[1].size)
    }
    figure, axes = plt.subplots(
        len(files), 3, figsize=(21, 3 * len(files)), squeeze=False, layout="constrained"
    )
    for (group, truth, quiet), (left, *others) in zip(files.values(), axes, strict=True):
        shown = slice(max(128 // group.geometry.n_samples, 1))
        amplitudes = np.vstack(
            np.abs(group.pixels[shown])
            / np.nanmedian(np.abs(group.pixels[shown]), axis=(1, 2), keepdims=True).clip(1e-9)
        )
        left.imshow(np.log(amplitudes.clip(0.2, 10)), aspect="auto", interpolation="none")
        left.set_title(group.file)
        masks = {"radioray": our_mask(flagger, group), "AOFlagger": peer_mask(PEER_SETTINGS[0], group)}
        for axis, (name, mask) in zip(others, masks.items(), strict=True):
            kinds = np.select([truth & mask, truth, quiet & mask, mask], [1, 2, 3, 4])
            colours = np.array([[1, 1, 1], [0.5, 0.8, 0.5], [0, 0, 0], [1, 0, 0], [0.75, 0.75, 0.9]])
            axis.imshow(colours[np.vstack(kinds[shown])], aspect="auto", interpolation="none")
            axis.set_title(name)
    figure.savefig(path, dpi=70)


def untouched_rows(flagger):
    """List the share of the obvious and of the quiet pixels that is flagged in each HERA file as it is."""
    files = defaultdict(list)
    for group in groups_of(*TELESCOPES["HERA"]):
        masks = our_mask(flagger, group), peer_mask(PEER_SETTINGS[0], group)
        files[group.file].append(
            [[kind.sum(), *(mask[kind].sum() for mask in masks)] for kind in obvious_and_quiet(group)]
        )
    for file, counts in files.items():
        (n_obvious, *obvious), (n_quiet, *quiet) = np.sum(counts, axis=0)
        yield {
            "file": file,
            "obvious pixels": int(n_obvious),
            "flagged": " / ".join(f"{count / max(n_obvious, 1):.1%}" for count in obvious),
            "quiet pixels flagged": " / ".join(f"{count / n_quiet:.2%}" for count in quiet),
        }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("telescopes", nargs="*", default=list(TELESCOPES))
    parser.add_argument("--flagger", default="lsm")
    parser.add_argument("--plots", type=Path)
    options = parser.parse_args()
    model, rows = stored_model(options.flagger), []
    for telescope in options.telescopes:
        cases = list(cases_of(groups_of(*TELESCOPES[telescope]), np.random.default_rng(0)))
        rows.append(row(telescope, *compare(model, cases)))
        if options.plots:
            plot(options.plots / f"{telescope}.png", CompactFlagger(model), cases)
    print(
        "Pairs are radioray / AOFlagger.",
        markdown(rows),
        markdown(list(untouched_rows(CompactFlagger(model)))),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
