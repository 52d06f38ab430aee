import os

import pytest

from radioray.errors import InputError
from radioray.formats import storage


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return f"{request.getfixturevalue('s3') if request.param == 's3' else tmp_path}/odd [1] é"


def test_files_are_written_listed_and_removed(folder):
    assert storage.list_names(folder) == []
    storage.write_atomic(f"{folder}/b*", b"old")
    storage.write_atomic(f"{folder}/b*", b"new")
    storage.write_once(f"{folder}/b1", b"first")
    storage.write_once(f"{folder}/b1", b"second")
    assert [storage.read_bytes(f"{folder}/{name}") for name in storage.list_names(folder)] == [
        b"new",
        b"first",
    ]
    storage.remove(f"{folder}/b*")
    assert (storage.exists(f"{folder}/b*"), storage.exists(f"{folder}/b1")) == (False, True)
    storage.remove_folder(folder)
    assert storage.list_names(folder) == []


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    storage.write_atomic(f"{tmp_path}/file", b"old")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        storage.write_atomic(f"{tmp_path}/file", b"new")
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
        ("http://host:8080/scan@2.h5", "http://host:8080/scan@2.h5"),
        ("/data/a:b@c&token=1.fil", "/data/a:b@c&token=1.fil"),
    ],
)
def test_credentials_and_nothing_else_are_taken_out_of_urls(text, shown):
    assert storage.redact(text) == shown


def failing(errors):
    def action():
        if errors:
            raise InputError("scan.h5: failed") from errors.pop()
        return "read"

    return action


def test_an_outage_is_waited_out_and_a_broken_file_is_not(monkeypatch):
    monkeypatch.setattr(storage.time, "sleep", lambda _: None)
    assert storage.patiently(failing([ConnectionResetError(), TimeoutError()]), "s3://a") == "read"
    with pytest.raises(InputError, match="failed"):
        storage.patiently(failing([PermissionError()]), "s3://a")
    with pytest.raises(storage.StoreError, match="s3://a: the store does not answer"):
        storage.patiently(failing([ConnectionRefusedError()]), "s3://a", patience_s=0)
