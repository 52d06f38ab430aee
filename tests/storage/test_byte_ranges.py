"""Reading from S3: the same pixels, for few requests and few spare bytes."""

import fsspec
import numpy as np
import pytest
import s3fs

from radioray.errors import InputError
from radioray.formats.reader import find_observations, open_observation
from radioray.tiling import Window
from tests.formats.made_files import BITSHUFFLE, powers, write_fil, write_h5, write_uvh5

COARSE = 1 << 18


@pytest.fixture
def fetched(monkeypatch):
    """The size of each reply to a GET."""
    sizes, get = [], s3fs.S3FileSystem._cat_file

    async def counted(*arguments, **options):
        sizes.append(len(content := await get(*arguments, **options)))
        return content

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", counted)
    return sizes


def upload(path, url):
    fsspec.filesystem("s3").pipe_file(url, path.read_bytes())
    return url


@pytest.mark.parametrize("layout", ["fil", "contiguous", "bitshuffle"])
def test_a_coarse_channel_and_its_margins_cost_little_more_than_their_bytes(s3, fetched, tmp_path, layout):
    samples = powers((8, 1, 4 * COARSE))
    storage = BITSHUFFLE | {"chunks": (1, 1, COARSE)} if layout == "bitshuffle" else None
    path = (
        write_fil(tmp_path / "a", samples) if layout == "fil" else write_h5(tmp_path / "a", samples, storage)
    )
    low, high = COARSE - 2000, 2 * COARSE + 2000
    with open_observation(upload(path, f"{s3}/a")) as observation:
        np.testing.assert_array_equal(observation.read(Window(0, 8, low, high)), samples[:, 0, low:high])
    assert 1 < sum(fetched) / (path.stat().st_size / 4) < 1.1
    assert len(fetched) <= 8 + 3


def test_one_chunk_of_a_huge_index_is_found_in_a_few_requests(s3, fetched, tmp_path):
    path = write_h5(tmp_path / "a", samples := powers((16, 1, COARSE)), BITSHUFFLE | {"chunks": (1, 1, 256)})
    with open_observation(upload(path, f"{s3}/a")) as observation:
        np.testing.assert_array_equal(observation.read(Window(15, 16, 512, 768)), samples[15:, 0, 512:768])
    assert len(fetched) < 10


def test_many_small_chunks_come_in_few_requests(s3, fetched, tmp_path):
    values = powers((2000, 512, 2)).view(np.complex64)
    rows = [(0, baseline, sample) for sample in range(100) for baseline in range(20)]
    path = write_uvh5(tmp_path / "a", values, values.real > 250, rows, storage={"chunks": (50, 64, 1)})
    with open_observation(upload(path, f"{s3}/a")) as observation:
        pixels = [observation.read_with_flags(product=name)[0] for name in observation.products]
    np.testing.assert_array_equal(np.stack(pixels, axis=1).reshape(values.shape), values)
    assert sum(fetched) < 1.1 * path.stat().st_size
    assert len(fetched) < 30


def test_folders_globs_and_awkward_names_on_s3(s3, tmp_path):
    path = write_fil(tmp_path / "a", powers((2, 1, 64)))
    names = [
        upload(path, f"{s3}/{name}")
        for name in ("night [1]/a é.FIL", "night [1]/b[2].fil", "x/bare", "x/c.h5")
    ]
    fsspec.filesystem("s3").pipe_file(f"{s3}/x/notes.txt", b"cloudy")
    assert find_observations([s3, names[0]]) == find_observations(f"{s3}/") == names
    assert find_observations(f"{s3}/night [1]") == find_observations(names[:2]) == names[:2]
    assert find_observations(f"{s3}/*/*.h5") == names[3:]
    with open_observation(names[1]) as observation:
        assert observation.read().shape == (2, 64)


def test_a_wrong_bucket_key_or_secret_names_the_cause(s3, tmp_path, monkeypatch):
    url = upload(write_fil(tmp_path / "a", powers((2, 1, 64))), f"{s3}/a.fil")

    def refusal(name):
        assert find_observations(name) == [name]
        with pytest.raises(InputError) as caught, open_observation(name):
            pass
        return str(caught.value)

    assert refusal(f"{s3}/b.fil").endswith("b.fil: no such file")
    assert "matches" in refusal(f"{s3}/*.h5")
    assert "bucket" in refusal("s3://mistyped/*.fil")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    s3fs.S3FileSystem.clear_instance_cache()
    assert "credentials" in refusal(url)
    assert "credentials" in refusal(f"{s3}/*.fil")
