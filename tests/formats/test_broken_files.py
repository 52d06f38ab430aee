import contextlib
import os
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radioray.errors import InputError
from radioray.formats.reader import open_observation
from radioray.tiling import Window
from tests.formats.fuzz_sigproc import SEEDS, open_bytes
from tests.formats.made_files import AXES, BITSHUFFLE, powers, write_fil, write_h5

SAMPLES = powers((4, 1, 20_000))


def refusal(path):
    with pytest.raises(InputError) as caught, open_observation(path) as observation:
        observation.read()
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message.removeprefix(f"{path}: ")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"frequency,power\n1,2\n", "not a SIGPROC"),
        (b"\x1f\x8b\x08" + bytes(50), "compressed archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"\x0c\0\0\0HEADER_START\xff\xff\xff\x7f" + bytes(70_000), "corrupt at byte 16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_observation_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "a.fil").write_bytes(content)
    assert cause in refusal(tmp_path / "a.fil")


def test_names_that_lead_to_no_file_say_why(tmp_path):
    os.mkfifo(tmp_path / "pipe.fil")
    (tmp_path / "link.fil").symlink_to(tmp_path / "gone")
    assert refusal(tmp_path / "a.fil") == "no such file"
    assert "matches" in refusal(tmp_path / "*.h5")
    assert "folder" in refusal(tmp_path)
    assert "regular file" in refusal(tmp_path / "pipe.fil")
    assert refusal(tmp_path / "link.fil") == "no such file"
    assert "not known" in refusal("nowhere://a/b.fil")


@pytest.mark.parametrize("write", [write_fil, write_h5])
@pytest.mark.parametrize("size", [20, 100, 1500])
def test_a_file_cut_before_its_first_row_ends_is_cut_short(tmp_path, write, size):
    os.truncate(path := write(tmp_path / "a", SAMPLES), size)
    assert "cut short" in refusal(path)


def test_a_file_that_shrinks_while_open_is_cut_short(tmp_path):
    with open_observation(path := write_fil(tmp_path / "a", SAMPLES)) as observation:
        os.truncate(path, 1000)
        with pytest.raises(InputError, match="cut short"):
            observation.read()


@pytest.mark.parametrize("write", [write_fil, write_h5])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, value) for key in ("tsamp", "foff") for value in (0.0, np.nan, np.inf, 1e300, 1e-300, None)),
        *(("tsamp", -1.0), ("fch1", np.nan), ("fch1", -5.0), ("fch1", 1e30), ("tstart", np.nan)),
        *((key, value) for key in ("nchans", "nifs") for value in (0, -4, 2**31 - 1)),
    ],
)
def test_a_lying_header_is_refused_by_its_key_without_allocating(tmp_path, write, key, value):
    path = write(tmp_path / "a", SAMPLES, **{key: value})
    tracemalloc.start()
    cause, (_, peak_bytes) = refusal(path), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert key in cause
    assert peak_bytes < 1 << 20


@pytest.mark.parametrize("bits", [0, -8, 3, 128])
def test_an_impossible_sample_size_is_refused(tmp_path, bits):
    assert "nbits" in refusal(write_fil(tmp_path / "a", SAMPLES, nbits=bits))


@pytest.mark.parametrize(
    ("shape", "chunks", "cause"),
    [
        ((2**30, 1, 2**30), (1, 1, 1024), "pixels"),
        ((16, 1, 2**40), (1, 1, 1024), "nchans"),
        ((0, 1, 64), None, "samples"),
        ((16, 3, 64), None, "nifs"),
        ((16, 64), None, "(time, IF, channel)"),
        ((16, 1, 2**25), (16, 1, 2**25), "chunk"),
    ],
)
def test_an_absurd_dataset_is_refused(tmp_path, shape, chunks, cause):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", shape, "f4", chunks=chunks).attrs.update(AXES)
    assert cause in refusal(tmp_path / "a.h5")


def test_the_largest_real_products_are_within_the_limits(tmp_path):
    for shape in ((16, 1, 2**32), (10_000_000, 4, 32768)):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.create_dataset("data", shape, "f4", chunks=(1, 1, 32768), **BITSHUFFLE).attrs.update(AXES)
        with open_observation(tmp_path / "a.h5") as observation:
            assert observation.read(Window(shape[0] - 2, shape[0], shape[2] - 5, shape[2])).shape == (2, 5)


@pytest.mark.parametrize("how", ["link", "link behind a soft link", "storage", "virtual"])
def test_hdf5_that_points_to_other_files_is_refused(tmp_path, how):
    other = str(write_h5(tmp_path / "other.h5", SAMPLES))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if how == "link":
            file["data"] = h5py.ExternalLink(other, "data")
        elif how == "storage":
            file.create_dataset("data", (4, 1, 64), "f4", external=[(other, 0, 1024)]).attrs.update(AXES)
        elif how == "virtual":
            layout = h5py.VirtualLayout(SAMPLES.shape, "f4")
            layout[:] = h5py.VirtualSource(other, "data", SAMPLES.shape)
            file.create_virtual_dataset("data", layout).attrs.update(AXES)
        else:
            file["deep/out"], file["data"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/deep/out/data")
    assert "points to other files" in refusal(tmp_path / "a.h5")


def test_other_hdf5_is_not_taken_for_an_observation(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["weights"] = [1.0]
    assert "neither a filterbank" in refusal(tmp_path / "a.h5")


@pytest.mark.parametrize(("structure", "at"), [(b"GCOL", 16), (b"TREE", 0), (b"SNOD", 0)])
def test_zeroed_hdf5_structures_are_an_error_and_no_endless_loop(tmp_path, structure, at):
    content = bytearray(write_h5(path := tmp_path / "a.h5", SAMPLES).read_bytes())
    start = content.index(structure) + at
    content[start : start + 64] = bytes(64)
    path.write_bytes(content)
    assert "corrupt" in refusal(path)


def overwrite_chunk(path, at, content):
    with h5py.File(path) as file:
        chunk = file["data"].id.get_chunk_info(2)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + at % (chunk.size - len(content)))
        file.write(content)


@pytest.mark.parametrize("storage", [BITSHUFFLE, {"compression": "gzip"}], ids=["bitshuffle", "gzip"])
@pytest.mark.parametrize(
    ("at", "content"),
    [(0, b"\xff" * 8), (12, b"\x7f" * 4), (12, bytes(4)), (9000, bytes(9000))],
    ids=range(4),
)
def test_a_corrupt_chunk_is_an_error_and_spares_the_other_rows(tmp_path, storage, at, content):
    path = write_h5(tmp_path / "a.h5", SAMPLES, storage | {"chunks": (1, 1, 20_000)})
    overwrite_chunk(path, at, content)
    assert "corrupt" in refusal(path)
    with open_observation(path) as observation:
        np.testing.assert_array_equal(observation.read(Window(0, 2, 0, 20_000)), SAMPLES[:2, 0])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(at=st.integers(0, 70_000), content=st.binary(min_size=1, max_size=300), first=st.integers(0, 19_999))
def test_no_damage_to_a_bitshuffle_chunk_crashes_the_process(tmp_path_factory, at, content, first):
    path = write_h5(
        tmp_path_factory.getbasetemp() / "hurt.h5", SAMPLES, BITSHUFFLE | {"chunks": (1, 1, 20_000)}
    )
    overwrite_chunk(path, at, content * 20)
    with open_observation(path) as observation, contextlib.suppress(InputError):
        pixels = observation.read(Window(0, 4, first, 20_000))
        np.testing.assert_array_equal(pixels[[0, 1, 3]], SAMPLES[[0, 1, 3], 0, first:])


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    seed=st.sampled_from(SEEDS), at=st.integers(16, 300), cut=st.integers(0, 12), new=st.binary(max_size=12)
)
def test_a_damaged_sigproc_header_is_read_or_refused(seed, at, cut, new):
    assert open_bytes(seed) == "read"
    assert open_bytes(seed[:at] + new + seed[at + cut :]) in ("read", "refused")
