import threading

import fsspec
import pytest
import s3fs

import radioray
from radioray.detection.cascade import Cascade
from radioray.formats.reader import Observation
from radioray.runs import input_versions
from radioray.runs.status import run_status
from radioray.storage import stores
from radioray.sweeping import shards
from tests.sweeping.made_sweeps import assert_same_tables, write_archive, write_scan


def upload(path, folder):
    url = f"{folder}/{path.rpartition('/')[2]}"
    stores.write_atomic(url, stores.read_bytes(path))
    return url


def test_a_run_from_s3_to_s3_equals_a_local_one_and_resumes(s3, tmp_path, monkeypatch):
    inputs = [*write_archive(tmp_path / "in", 2, 2**17), write_scan(tmp_path / "in" / "small.fil")]
    urls = [upload(path, f"{s3}/in") for path in inputs]

    run = radioray.sweep(f"{s3}/in", f"{s3}/run", shard_channels=1)

    assert_same_tables(run, radioray.sweep(inputs, tmp_path / "local"))
    assert run.observations["observation"].to_pylist() == urls
    assert fsspec.filesystem("s3").glob(f"{s3}/run/staging/*/*") == []
    upload(write_scan(tmp_path / "small.fil", tones=[(2000, 0.5)]), f"{s3}/in")
    monkeypatch.setattr(input_versions, "WORTH_LISTING", 1)  # A listing must give the same stamps.
    radioray.sweep(f"{s3}/in/*", f"{s3}/run")
    assert run.hits_of(urls[2])["channel"].to_pylist() == [2000]
    status = run_status(run.url)
    assert (status.n_done, status.latest.n_kept, status.latest.n_done) == (3, 2, 1)


@pytest.mark.parametrize("name", ["scan.h5", "scan.fil"])
def test_a_sweep_fetches_little_more_than_the_file(s3, tmp_path, monkeypatch, name):
    url = upload(write_scan(tmp_path / name, 3 * 2**20, n_samples=4, nfpc=2**20), s3)
    sizes, cat_file = [], s3fs.S3FileSystem._cat_file

    async def counted(*arguments, **options):
        content = await cat_file(*arguments, **options)
        sizes.append(len(content))
        return content

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", counted)
    radioray.sweep(url, tmp_path / "run", shard_channels=2**20)
    assert 0.95 < sum(sizes) / (tmp_path / name).stat().st_size < 1.3


def test_the_next_pixels_are_fetched_while_a_model_runs(s3, tmp_path, monkeypatch):
    url = upload(write_scan(tmp_path / "scan.fil", 2**17), s3)
    monkeypatch.setattr(shards, "BLOCK_PIXELS", 1)
    fetched_second, read, search = threading.Event(), Observation.read, Cascade.search

    def watched(observation, window, product):
        pixels = read(observation, window, product)
        if window.channel_start:
            fetched_second.set()
        return pixels

    def waiting(detector, *arguments):
        assert fetched_second.wait(60)
        return search(detector, *arguments)

    monkeypatch.setattr(Observation, "read", watched)
    monkeypatch.setattr(Cascade, "search", waiting)
    assert radioray.sweep(url, tmp_path / "run", flagger="none").observations["error"].to_pylist() == [None]


def test_a_wrong_bucket_or_key_fails_that_input_alone(s3, tmp_path, monkeypatch):
    url = upload(local := write_scan(tmp_path / "scan.fil"), s3)
    with pytest.warns(UserWarning, match="s3://no-such-bucket/scan.fil"):
        radioray.sweep(["s3://no-such-bucket/scan.fil", local], tmp_path / "run")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-mistyped-secret")
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.warns(UserWarning, match="Forbidden"):
        run = radioray.sweep([url, local], tmp_path / "run")
    assert run.observations["status"].to_pylist() == ["done", "failed", "failed"]
    assert "a-mistyped-secret" not in str(run.observations.to_pylist())
    with pytest.raises(radioray.UsageError, match="Forbidden"):
        radioray.sweep(local, f"{s3}/run")


def test_a_signed_url_is_swept_and_its_signature_is_not_kept(s3, tmp_path):
    signed = fsspec.filesystem("s3").sign(upload(write_scan(tmp_path / "scan.fil"), s3), expiration=3600)
    signature = signed.partition("Signature=")[2].partition("&")[0]

    run = radioray.sweep(signed, tmp_path / "run")

    assert len(run.hits) == 1
    assert len(signature) > 20
    assert signature not in str([run.hits.to_pylist(), run.observations.to_pylist(), run.record])


def test_any_fsspec_store_serves(tmp_path):
    folder = f"memory://{tmp_path.name}"
    url = upload(path := write_scan(tmp_path / "scan.fil", 2**17), folder)
    run = radioray.sweep(url, f"{folder}/run", shard_channels=1)
    assert_same_tables(run, radioray.sweep(path, tmp_path / "local"))
