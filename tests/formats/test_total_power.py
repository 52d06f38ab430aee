import numpy as np
import pytest

from radioray.formats.reader import open_observation
from tests.formats.made_files import write_fil

SHAPE = (16, 2048)


def coherencies(spectra, seed, y_gain=1.0):
    """XX, YY and the two cross terms of noise voltages, averaged over some spectra. XX's mean is 1."""
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((2, spectra, *SHAPE, 2), np.float32).view(np.complex64)[..., 0] / 2**0.5
    cross = (x * y.conj()).mean(axis=0) * y_gain**0.5
    return (abs(x) ** 2).mean(axis=0), y_gain * (abs(y) ** 2).mean(axis=0), cross.real, cross.imag


def searched(path, planes, dtype=np.uint8):
    samples = np.stack(planes, axis=1).round().clip(0, np.iinfo(dtype).max).astype(dtype)
    with open_observation(write_fil(path / "a.fil", samples)) as observation:
        return observation.read(), samples.astype(np.float32)


@pytest.mark.parametrize("n_ifs", [2, 4])
@pytest.mark.parametrize("level", [40, 100, 128, 150])
def test_unsigned_stokes_data_are_searched_as_i_alone(tmp_path, level, n_ifs):
    xx, yy, real, imaginary = (level / 2 * each for each in coherencies(25, level, y_gain=1.04))
    planes = [xx + yy, xx - yy + 128, 2 * real + 128, 2 * imaginary + 128]
    pixels, stored = searched(tmp_path, planes[:n_ifs])
    np.testing.assert_array_equal(pixels, stored[:, 0])


@pytest.mark.parametrize("n_ifs", [2, 4])
@pytest.mark.parametrize(("x_level", "y_level"), [(60, 60), (100, 128), (128, 128), (128, 40), (30, 128)])
def test_polarizations_are_summed_even_where_yy_lies_at_half_of_full_scale(tmp_path, x_level, y_level, n_ifs):
    xx, yy, real, imaginary = (x_level * each for each in coherencies(25, x_level, y_level / x_level))
    pixels, stored = searched(tmp_path, [xx, yy, real + 128, imaginary + 128][:n_ifs])
    np.testing.assert_array_equal(pixels, stored[:, 0] + stored[:, 1])


@pytest.mark.parametrize(
    ("levels", "noises", "n_summed"),
    [
        ([100, 128, 128, 128], [5, 5, 5, 5], 1),
        ([100, 131, 127, 128], [2, 2, 2, 2], 1),
        ([9000, 32768, 32768, 32768], [90, 90, 90, 90], 1),
        ([100, 128, 128, 128], [5, 6.4, 4, 4], 2),
        ([128, 128, 128, 128], [16, 20, 16, 16], 2),
        ([100, 100, 128, 128], [5, 5, 5, 5], 2),
    ],
)
def test_levels_decide_where_long_averages_leave_the_noise_no_skew(tmp_path, levels, noises, n_summed):
    planes = np.random.default_rng(0).normal(levels, noises, (*SHAPE, 4)).transpose(2, 0, 1)
    pixels, stored = searched(tmp_path, planes, np.uint8 if max(levels) < 256 else np.uint16)
    np.testing.assert_array_equal(pixels, stored[:, :n_summed].sum(axis=1))
