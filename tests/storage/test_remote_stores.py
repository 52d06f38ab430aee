"""Sweeps from stores as they behave: busy, forbidden, public, paid for, or without byte ranges."""

import itertools
from pathlib import Path

import fsspec
import pytest
import s3fs

import radioray
from radioray.storage import retries
from tests.storage.web_server import serving
from tests.sweeping.made_sweeps import write_scan

CHANNELS = [1000, 2000, 3000]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", lambda _: 0)
    for channel, name in zip(CHANNELS, ["a.fil", "night 2/b.h5", "night 2/bare.fil"], strict=True):
        write_scan(tmp_path / "served/scans" / name, tones=[(channel, 0.5)])
    (tmp_path / "served/scans/night 2/bare.fil").rename(tmp_path / "served/scans/night 2/bare")
    (tmp_path / "served/scans/notes.txt").write_text("cloudy")
    with serving(tmp_path / "served") as server:
        yield server


def channels(run):
    assert set(run.observations["status"].to_pylist()) == {"done"}
    return sorted(run.hits["channel"].to_pylist())


def everything_in(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return str([radioray.Run(folder).observations.to_pylist(), *(file.read_bytes() for file in files)])


@pytest.mark.parametrize(
    ("name", "found"), [("scans/", CHANNELS), ("scans", CHANNELS), ("scans/*.fil", [1000])]
)
def test_a_web_folder_is_listed(server, tmp_path, name, found):
    assert channels(radioray.sweep(f"{server.url}/{name}", tmp_path / "run")) == found


@pytest.mark.parametrize("status", [429, 500, 502, 503, 504])
def test_a_busy_server_costs_no_input(server, tmp_path, status):
    tries = {}

    def refuse_three_times(request):
        counter = tries.setdefault(
            (request.command, request.path, request.headers["Range"]), itertools.count()
        )
        return status if next(counter) < 3 else None

    server.refusal = refuse_three_times
    assert channels(radioray.sweep(f"{server.url}/scans/", tmp_path / "run")) == CHANNELS


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "refused"), (403, "refused"), (404, "no such file"), (410, "410")]
)
def test_a_refusal_is_named_as_what_it_is(server, tmp_path, status, cause):
    server.refusal = lambda request: status if request.path.endswith("bare") else None
    with pytest.warns(UserWarning, match=f"1 of the inputs failed.*bare: .*{cause}"):
        radioray.sweep(f"{server.url}/scans/", tmp_path / "run")


def test_a_server_without_ranges_is_refused_before_a_read(server, tmp_path):
    server.has_ranges = False
    with pytest.warns(UserWarning, match="does not serve byte ranges"):
        radioray.sweep(f"{server.url}/scans/a.fil", tmp_path / "run")
    assert {headers.get("Range") for _, headers in server.requests} == {None, "bytes=0-0"}


def test_urls_that_differ_in_an_id_are_several_inputs_and_one_signed_anew_is_not(server, tmp_path):
    names = ["scans/a.fil", "scans/night%202/b.h5", "scans/night%202/bare"]
    for secret in ("first-secret", "second-secret"):
        signing = f"key={secret}&jwt={secret}&Expires={len(secret)}"
        urls = [
            f"{server.url.replace('//', f'//{secret}@')}/get?signal_id={name}&{signing}" for name in names
        ]
        assert channels(radioray.sweep(urls, tmp_path / "run")) == CHANNELS
        assert secret not in everything_in(tmp_path / "run")


def test_a_secret_in_the_url_of_a_settings_file_is_not_shown(server, tmp_path):
    (server.folder / "bad.yaml").write_text("max_drift: fast")
    for name in ("bad.yaml", "absent.yaml"):
        with pytest.raises(radioray.UsageError, match=name) as caught:
            radioray.sweep("a.fil", tmp_path / "run", config=f"{server.url}/{name}?token=a-secret")
        assert "a-secret" not in str(caught.value)


@pytest.fixture
def bucket(server, monkeypatch, tmp_path):
    """The server as S3, to a user with no credentials."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    s3fs.S3FileSystem.clear_instance_cache()
    yield "s3://scans"
    s3fs.S3FileSystem.clear_instance_cache()


def test_a_public_bucket_needs_no_credentials(server, bucket, tmp_path):
    assert channels(radioray.sweep(f"{bucket}/a.fil", tmp_path / "run")) == [1000]
    assert not any("Authorization" in headers for _, headers in server.requests)


def test_a_requester_pays_only_when_the_user_says_so(server, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "payer")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    server.refusal = lambda request: None if request.headers["x-amz-request-payer"] == "requester" else 403
    with pytest.warns(UserWarning, match="whether the requester must pay"):
        radioray.sweep(f"{bucket}/a.fil", tmp_path / "run")
    monkeypatch.setitem(fsspec.config.conf, "s3", {})
    fsspec.config.set_conf_env(fsspec.config.conf, {"FSSPEC_S3_REQUESTER_PAYS": "true"})
    assert channels(radioray.sweep(f"{bucket}/a.fil", tmp_path / "run")) == [1000]


def test_google_cloud_storage_is_read(tmp_path, network):
    write_scan(tmp_path / "served/scans/a.fil")
    code = """
        import os, pathlib, sys
        from tests.storage.web_server import serving
        with serving(pathlib.Path(sys.argv[1], "served")) as server:
            os.environ["STORAGE_EMULATOR_HOST"] = server.url
            import radioray
            print(radioray.sweep("gs://archive/scans", sys.argv[1] + "/run").hits["channel"].to_pylist())
        """
    assert (
        network.python(code, tmp_path, env={"FSSPEC_GS_TOKEN": "anon", "FSSPEC_GCS_TOKEN": "anon"}).stdout
        == "[1000]\n"
    )
