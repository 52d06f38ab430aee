"""What the compact flagger learns from: HERA simulations, imagined telescopes, and users' flagged files."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np
from pydantic import Field

from radioray.errors import InputError, UsageError
from radioray.extras import require
from radioray.flagging.compact.flagger import TILE_CHANNELS, TILE_SAMPLES
from radioray.flagging.compact.training import Example
from radioray.formats.data_set import Arrays, read_part
from radioray.formats.reader import find_observations, open_observation
from radioray.learning.job import Job
from radioray.recipes.data_sets import generate_parts
from radioray.recipes.hera_set import HeraSettings, hera_parts, read_hera
from radioray.recipes.hera_set import Split as AnySplit
from radioray.settings import Strict
from radioray.synthesis.interference_scenes import SCENES_VERSION, Style, draw_scene
from radioray.tiling import Tiling, Window

Split = Literal["train", "validation"]

# The shapes that tiles have, the common ones more often.
_SAMPLES = (1, 2, 2, 2, 4, 8, 16, 20, 32, 60, 60, 128, 128, 279, 512, 576)
_CHANNELS = (8, 16, 32, 64, 128, 256, 256, 512, 512, 768, 1024, 1536)
_POOLED_SAMPLES = (1, 2, 4, 8, 16, 16, 16, 16, 16, 32, 32, 64, 300)
_POOLED_CHANNELS = (1, 1, 2, 4, 8, 32, 128, 128, 512, 512, 2048, 2144)
_STYLES: tuple[Style, ...] = (
    "power",
    "visibility",
    "pooled",
    "power",
    "amplitude",
    "visibility",
    "pooled",
    "power",
)
_PART_GROUPS = 3 * len(_STYLES)  # of scenes with one style and shape
_GROUP_PIXELS, _GROUP_SCENES = 2**18, (1, 24)

_REFERENCE_PIXELS = 512 * 512
_SIZE_EXPONENT = 0.5  # a larger scene has more to teach, but far from in proportion
_BENCHMARK_SHARE = 0.7  # bright interference is quickly learnt


class SceneSettings(Strict):
    """The imagined telescopes."""

    seed: int = Field(0, ge=0)
    train: int = Field(25, ge=1, description="Parts, each of about 400 scenes.")
    validation: int = Field(3, ge=1)
    test: int = Field(3, ge=1)
    picks: int = Field(450, ge=1, description="Pixels to use from a scene of 512 × 512.")


class FlaggedSettings(Strict):
    """Users' own flagged visibilities."""

    files: list[str] = Field(
        min_length=1, description="UVH5 files, folders or globs; their flags are the truth."
    )
    tiles: int = Field(1000, ge=2, description="The most tiles to use, drawn at random.")
    validation_share: float = Field(0.2, gt=0, lt=1)
    picks: int = Field(20_000, ge=1, description="Pixels to use from a tile of 512 × 512.")


class DataSettings(Strict):
    """A recipe's `data`."""

    hera: HeraSettings | None = None
    scenes: SceneSettings | None = None
    flagged: FlaggedSettings | None = None
    share: float = Field(1, gt=0, le=1, description="Of the simulated parts to train and validate on.")
    hera_picks: int = Field(1100, ge=1, description="Pixels to use from a HERA spectrogram of 512 × 512.")


@dataclass(frozen=True)
class FlaggedTile:
    """Where one of users' examples lies."""

    url: str
    product: str
    window: Window


@dataclass(frozen=True)
class Sources:
    """Where one split's examples lie."""

    hera: list[str]
    scenes: list[str]
    flagged: list[FlaggedTile]

    def for_worker(self, rank: int, count: int) -> "Sources":
        """Take every `count`th item. A list too short to share goes to all."""
        lists: tuple[list, ...] = (self.hera, self.scenes, self.flagged)
        return Sources(*(items[rank::count] if len(items) >= count else items for items in lists))


def make_sources(job: Job, data: DataSettings) -> dict[Split, Sources]:
    """List each split's examples, after generating whatever is missing."""
    flagged = _flagged_tiles(data.flagged) if data.flagged else {"train": [], "validation": []}
    require(*["hera_sim"] * bool(data.hera), *["setigen"] * bool(data.scenes))
    return {
        split: Sources(
            _first(data.share, hera_parts(job, data.hera, split)) if data.hera else [],
            _first(data.share, _scene_parts(job, data.scenes, split)) if data.scenes else [],
            flagged[split],
        )
        for split in get_args(Split)
    }


def make_test_sources(job: Job, data: DataSettings) -> Sources:
    """List the examples to test on. For users' files, those are the tiles that were kept for validation."""
    return Sources(
        hera_parts(job, data.hera, "test") if data.hera else [],
        _scene_parts(job, data.scenes, "test") if data.scenes else [],
        _flagged_tiles(data.flagged)["validation"] if data.flagged else [],
    )


def examples(sources: Sources, data: DataSettings) -> Iterator[Example]:
    """Read all examples, one at a time."""
    for url in sources.hera:
        yield from _hera_examples(url, data.hera_picks)
    if data.scenes:
        for url in sources.scenes:
            yield from _scene_examples(url, data.scenes.picks)
    if data.flagged:
        for pixels, flags in _flagged_pixels(sources.flagged):
            yield Example(pixels, flags, _picks(data.flagged.picks, pixels))


def _flagged_pixels(tiles: list[FlaggedTile]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Read each tile's visibilities as stored, and its flags."""
    for url in dict.fromkeys(tile.url for tile in tiles):
        with open_observation(url) as observation:
            yield from (
                observation.read_with_flags(tile.window, tile.product) for tile in tiles if tile.url == url
            )


def _first(share: float, urls: list[str]) -> list[str]:
    return urls[: math.ceil(share * len(urls))]


def _picks(reference: float, pixels: np.ndarray) -> float:
    return reference * (pixels.size / _REFERENCE_PIXELS) ** _SIZE_EXPONENT


def _hera_examples(url: str, picks: int) -> Iterator[Example]:
    """List each baseline in both tiers, as visibilities and as amplitudes."""
    for tier, share in (("benchmark", _BENCHMARK_SHARE), ("faint", 1.0)):
        for pixels, kinds in zip(*read_hera(url, tier), strict=True):  # type: ignore[arg-type]
            yield from (
                Example(form, kinds != 0, _picks(share * picks, form)) for form in (pixels, np.abs(pixels))
            )


def _scene_examples(url: str, picks: int) -> Iterator[Example]:
    part = read_part(url)
    for group in range(_PART_GROUPS):
        style = _STYLES[group % len(_STYLES)]
        for stored, truth in zip(part[f"pixels_{group}"][0], part[f"truth_{group}"][0], strict=True):
            pixels = stored.view(np.complex64) if style == "visibility" else stored
            yield Example(pixels, truth, _picks(picks, pixels), is_pooled=style == "pooled")


def _scene_parts(job: Job, settings: SceneSettings, split: AnySplit) -> list[str]:
    make = partial(_scene_part, settings.seed, get_args(AnySplit).index(split))
    card = {"seed": settings.seed, "version": SCENES_VERSION}
    return generate_parts(job, f"scenes-{split}", card, getattr(settings, split), make)


def _scene_part(seed: int, split: int, index: int) -> Arrays:
    """Draw a part's one row. A column holds arrays of one shape, so each group of scenes has two."""
    rng = np.random.default_rng([seed, split, index])
    part: Arrays = {}
    for group in range(_PART_GROUPS):
        pixels, truth = _scene_group(_STYLES[group % len(_STYLES)], rng)
        part |= {f"pixels_{group}": pixels.view(np.float32)[None], f"truth_{group}": truth[None]}
    return part


def _scene_group(style: Style, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    sizes = (_POOLED_SAMPLES, _POOLED_CHANNELS) if style == "pooled" else (_SAMPLES, _CHANNELS)
    shape = int(rng.choice(sizes[0])), int(rng.choice(sizes[1]))
    count = np.clip(_GROUP_PIXELS // (shape[0] * shape[1]), *_GROUP_SCENES)
    pixels, truth = zip(*(draw_scene(style, shape, rng) for _ in range(count)), strict=True)
    return np.array(pixels), np.array(truth)


def _flagged_tiles(settings: FlaggedSettings) -> dict[str, list[FlaggedTile]]:
    try:
        tiles = [tile for url in find_observations(settings.files) for tile in _tiles_of(url)]
    except InputError as error:
        raise UsageError(f"data.flagged: {error}") from error
    if len(tiles) < 2:
        raise UsageError("data.flagged: training and validation need a baseline each, but there is only one")
    chosen = np.random.default_rng(0).permutation(len(tiles))[: settings.tiles]
    n_held_out = int(np.clip(round(settings.validation_share * len(chosen)), 1, len(chosen) - 1))
    splits = {"validation": chosen[:n_held_out], "train": chosen[n_held_out:]}
    return {split: [tiles[index] for index in sorted(indices)] for split, indices in splits.items()}


def _tiles_of(url: str) -> list[FlaggedTile]:
    with open_observation(url) as observation:
        if observation.format != "uvh5":
            raise UsageError(f"data.flagged: {url} is a filterbank, which holds no flags; give UVH5 files")
        return [
            FlaggedTile(url, product, tile.owned)
            for product, geometry in observation.products.items()
            for tile in Tiling(TILE_SAMPLES, TILE_CHANNELS).tiles(geometry)
        ]
