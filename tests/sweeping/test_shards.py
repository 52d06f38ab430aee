from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.sweeping import shards
from radioray.sweeping.loaded_models import LoadedModels, chosen_models
from radioray.sweeping.search import MOST_HELD_PIXELS
from radioray.sweeping.shards import Layout
from radioray.tiling import Tiling


def header_only(geometry, chunk_channels=1):
    return SimpleNamespace(
        holds_visibilities=False, products={"": geometry}, notes=[], chunk_shape=(1, chunk_channels)
    )


def all_reads(layout):
    return [read for shard in range(layout.n_shards) for read in layout.reads(shard)]


def tilings():
    return st.builds(Tiling, st.integers(3, 50), st.integers(8, 200), st.integers(0, 9), st.integers(0, 300))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.integers(1, 90),
    st.integers(1, 700),
    tilings(),
    tilings(),
    st.none() | st.integers(1, 900),
    st.integers(1, 9000),
)
def test_every_tile_is_read_whole_and_once(n_samples, n_channels, searched, flagged, shard_channels, block):
    geometry = Geometry(n_samples, n_channels, 1400, 1, 1)
    models = [SimpleNamespace(tiling=lambda _, tiling=tiling: tiling) for tiling in (searched, flagged)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "BLOCK_PIXELS", block)
        patch.setattr(shards, "MOST_READ_PIXELS", 3 * block)
        layout = Layout(header_only(geometry, 64), *models, shard_channels)
        reads = all_reads(layout)
    assert Counter(tile for read in reads for tile in read.to_search) == Counter(searched.tiles(geometry))
    assert Counter(tile for read in reads for tile in read.to_flag) == Counter(flagged.tiles(geometry))
    assert sum(map(layout.shard_pixels, range(layout.n_shards))) == n_samples * n_channels
    for read in reads:
        for tile in read.to_search + read.to_flag:
            for axis, length in zip(tile.read.within(read.window), read.window.shape, strict=True):
                assert 0 <= axis.start < axis.stop <= length


@pytest.mark.parametrize(
    ("n_samples", "n_channels", "foff_hz", "tsamp_s", "most_overread"),
    [
        (16, 2**30, -2.79, 18.25, 1.1),
        (32, 2**26, -1.4, 1.43, 1.3),
        (279, 2**16, -2861, 1.07, 1.1),
        (1_000_000, 512, -366e3, 3.5e-4, 1.1),
        (300, 2**22, -2.79, 1.07, 2),
        (100_000, 2**18, -2.79, 1.07, 4),
    ],
)
def test_reads_stay_small_for_any_real_shape(n_samples, n_channels, foff_hz, tsamp_s, most_overread):
    geometry, defaults = Geometry(n_samples, n_channels, 8400, foff_hz, tsamp_s), SearchSettings()
    layout = LoadedModels.build(defaults, chosen_models(defaults)).layout(header_only(geometry, 2**20), None)
    sizes = [read.window.n_pixels for read in all_reads(layout)]
    assert max(sizes) <= MOST_HELD_PIXELS
    assert sum(sizes) <= most_overread * layout.n_pixels
