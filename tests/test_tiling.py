import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from radioray.geometry import Geometry
from radioray.tiling import Tiling, Window

sizes = st.integers(1, 40)


@settings(derandomize=True, deadline=None)
@given(sizes, sizes, st.builds(Tiling, sizes, sizes, sizes, sizes), st.integers(0, 40))
def test_tiles_own_every_pixel_once_however_the_file_is_split(n_samples, n_channels, tiling, split):
    geometry, split = Geometry(n_samples, n_channels, 1400, 1, 1), min(split, n_channels)
    owners = np.zeros((n_samples, n_channels))
    for window in (Window(0, n_samples, 0, split), Window(0, n_samples, split, n_channels)):
        for tile in tiling.tiles(geometry, window):
            owners[tile.read.within(Window.whole(geometry))][tile.owned.within(tile.read)] += 1
    assert (owners == 1).all()
