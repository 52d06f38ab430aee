import errno
import os

import pytest

from radioray.errors import InputError
from radioray.storage import retries, stores
from radioray.storage.credentials import public_name


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return f"{request.getfixturevalue('s3') if request.param == 's3' else tmp_path}/odd [1] é"


def test_files_are_written_listed_and_removed(folder):
    assert stores.list_names(folder) == []
    stores.write_atomic(f"{folder}/b*", b"old")
    stores.write_atomic(f"{folder}/b*", b"new")
    stores.write_once(f"{folder}/b1", b"first")
    stores.write_once(f"{folder}/b1", b"second")
    assert [stores.read_bytes(f"{folder}/{name}") for name in stores.list_names(folder)] == [
        b"new",
        b"first",
    ]
    stores.remove(f"{folder}/b*")
    assert (stores.exists(f"{folder}/b*"), stores.exists(f"{folder}/b1")) == (False, True)
    stores.remove_folder(folder)
    assert stores.list_names(folder) == []


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    stores.write_atomic(f"{tmp_path}/file", b"old")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        stores.write_atomic(f"{tmp_path}/file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/a.h5: gone", "s3://bucket/a.h5: gone"),
        ("https://me:pw@host:8080/a@b.h5", "https://host:8080/a@b.h5"),
        (
            "https://host/a?X-Amz-Signature=f00&id=7&token=t",
            "https://host/a?X-Amz-Signature=...&id=7&token=...",
        ),
        ("https://ghp_abc@host/a?key=k&jwt=j.w.t: gone", "https://host/a?key=...&jwt=...: gone"),
        ("https://host/a?signal_id=3&author=me&monkey=1", "https://host/a?signal_id=3&author=me&monkey=1"),
        ("https://host/a?apiKey=k&access_token=t", "https://host/a?apiKey=...&access_token=..."),
        ("abfs://container@account/a.h5", "abfs://container@account/a.h5"),
        ("http://host:8080/scan@2.h5", "http://host:8080/scan@2.h5"),
        ("/data/a:b@c&token=1.fil", "/data/a:b@c&token=1.fil"),
    ],
)
def test_credentials_and_nothing_else_are_taken_out_of_urls(text, shown):
    assert stores.redact(text) == shown


def failing(errors):
    def action():
        if errors:
            raise InputError("scan.h5: failed") from errors.pop()
        return "read"

    return action


def test_an_outage_is_waited_out_and_a_broken_file_is_not(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", lambda _: 0)
    assert stores.with_retries(failing([ConnectionResetError(), TimeoutError()]), "s3://a") == "read"
    with pytest.raises(InputError, match="failed"):
        stores.with_retries(failing([PermissionError()]), "s3://a")
    with pytest.raises(stores.StoreError, match="s3://a: the store does not answer"):
        stores.with_retries(failing([ConnectionRefusedError()] * 2), "s3://a", patience_s=0)


@pytest.mark.parametrize(
    "query",
    [
        "AWSAccessKeyId=A&Signature=s%3D&Expires=1",
        "X-Amz-Algorithm=a&X-Amz-Credential=c&X-Amz-Date=2&X-Amz-Expires=9&X-Amz-Signature=s",
        "sv=2020&se=2030-01-01T00:00:00Z&sp=r&sr=b&sig=s",
        "Expires=1&Signature=s&Key-Pair-Id=k",
    ],
)
def test_a_signed_url_is_named_without_anything_that_signing_it_again_would_change(query):
    assert public_name(f"https://host/a.h5?{query}") == "https://host/a.h5"
    assert public_name(f"https://host/a.h5?id=7&{query}") == "https://host/a.h5?id=7"


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EXDEV])
def test_a_disk_without_hard_links_is_written_once_all_the_same(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", refuse)
    for content in (b"first", b"second"):
        stores.write_once(f"{tmp_path}/file", content)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]
