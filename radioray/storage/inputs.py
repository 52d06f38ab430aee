"""From what a user names (files, folders, globs, URLs and @lists) to the files to read."""

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from fsspec.utils import glob_translate

from radioray.errors import InputError, UsageError
from radioray.storage import stores
from radioray.storage.byte_ranges import is_url
from radioray.storage.retries import FIRST_PATIENCE_S
from radioray.storage.web import MOST_DEPTH, is_web, is_web_folder, web_files

Name = str | os.PathLike[str]
# What lies beside observations in an archive, and is not worth a request for its first bytes.
OTHER_EXTENSIONS = (".parquet", ".json", ".dat", ".log", ".png", "/")


@dataclass(frozen=True)
class Recognizer:
    """Tells the observations in a folder from its other files. Some observations are folders themselves."""

    extensions: tuple[str, ...]
    by_content: Callable[[str], bool]
    is_folder: Callable[[str, Collection[str]], bool]

    def accepts(self, url: str) -> bool:
        """Go by the extension, so that a broken file is reported; failing that, by the file's content.

        A file that a store won't show may be an observation, so it too is accepted, and reported.
        """
        if url.lower().endswith(self.extensions):
            return True
        if url.lower().endswith(OTHER_EXTENSIONS):
            return False
        try:
            return stores.with_retries(lambda: self.by_content(url), url)
        except stores.StoreError:
            raise
        except ValueError:  # It is no regular file.
            return False
        except Exception:  # Each store has errors of its own.
            return is_url(url)


def expand_inputs(inputs: Name | Iterable[Name], wanted: Recognizer) -> list[str]:
    """List absolute paths and URLs, each file once, in the order named.

    A name that leads to no file is kept, so that opening it records why, as for any other broken input.
    """
    names = [os.fspath(name) for name in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    files: dict[str, str] = {}
    for name in _with_lists_read(names):
        name = _absolute(name)
        for file in (_remote_files if is_url(name) else _local_files)(name, wanted) or [name]:
            files.setdefault(file if is_url(file) else os.path.realpath(file), file)
    if not files:
        raise UsageError(
            stores.redact(f"{' '.join(names)} names no input") if names else "no input was given"
        )
    return list(files.values())


def _absolute(name: str) -> str:
    if not name or "\0" in name:
        raise UsageError(f"{name!r} is not a file's name")
    path = os.path.expanduser(name.removeprefix("file://"))
    if is_url(path):
        return name
    # Past a symbolic link, ".." leads elsewhere than it seems to.
    return os.path.realpath(path) if ".." in path.split(os.sep) else os.path.abspath(path)


def _with_lists_read(names: list[str]) -> Iterator[str]:
    for name in names:
        if name.startswith("@") and not os.path.lexists(name):
            yield from _read_list(name[1:])
        else:
            yield name


def _read_list(url: str) -> Iterator[str]:
    """Yield a list's names: one a line, perhaps in quotes. Blank lines and # comments are skipped."""
    try:
        with stores.reading(url):
            content = stores.with_retries(lambda: stores.read_bytes(url), url, FIRST_PATIENCE_S)
        text = content.decode(json.detect_encoding(content))
    except InputError as error:
        raise UsageError(f"can't read the list {error}") from error
    except UnicodeDecodeError as error:
        raise UsageError(
            stores.redact(f"{url} is not UTF-8 text at byte {error.start}: save the list as UTF-8")
        ) from error
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith("#"):
            quoted = line[0] == line[-1] and line[0] in "\"'"
            yield _listed(line[1:-1] if quoted else line, os.path.dirname(url))


def _listed(name: str, list_folder: str) -> str:
    """Look for a relative name as on the command line, and failing that beside the list."""
    if is_url(name) or not name:
        return name
    for spelling in (name, name.replace("\\", "/")):
        for path in (spelling, os.path.join(list_folder, spelling)):
            if is_url(path) or _local_matches(_absolute(path)):
                return path
    return name


def _local_matches(path: str) -> list[str]:
    """List a pattern's matches. What exists under its very name is no pattern, even with brackets in it."""
    if os.path.lexists(path):
        return [path]
    folder = path
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    found = glob.glob(os.path.relpath(path, folder), root_dir=folder, recursive=True)
    return sorted(os.path.normpath(os.path.join(folder, name)) for name in found)


def _local_files(path: str, wanted: Recognizer) -> list[str]:
    """List the files of a name or pattern. A match inside an observation's folder is only a part of that."""
    files: dict[str, None] = {}
    for match in _local_matches(path):
        if not any(folder in files for folder in _folders_above(match)):
            files |= dict.fromkeys(_walk(match, set(), wanted) if os.path.isdir(match) else [match])
    return list(files)


def _folders_above(path: str) -> list[str]:
    """List the folders that a path lies in, the outermost first."""
    return [path[:at] for at, letter in enumerate(path) if letter == "/"]


def _walk(folder: str, visited: set[str], wanted: Recognizer) -> Iterator[str]:
    """Yield the observations in a folder, or the folder if it can't be listed, to be recorded as failed."""
    if os.path.realpath(folder) in visited:
        return
    visited.add(os.path.realpath(folder))
    if not os.access(folder, os.R_OK | os.X_OK) or wanted.is_folder(folder, os.listdir(folder)):
        yield folder
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, visited, wanted)
        elif wanted.accepts(entry.path):
            yield entry.path


def _remote_files(url: str, wanted: Recognizer) -> list[str]:
    try:
        with stores.reading(url):
            return stores.with_retries(lambda: _list_remote(url, wanted), url, FIRST_PATIENCE_S)
    except InputError:
        return []


def _list_remote(url: str, wanted: Recognizer) -> list[str]:
    if "::" in url or (is_web(url) and "?" in url):
        return [url]
    if url.lower().endswith(wanted.extensions) and not glob.has_magic(url):
        return [url]  # Saves a request for each line of a long list.
    if is_web(url):
        return _list_web(url, wanted)
    store, path = stores.locate(url)
    # What the store drops from a URL, such as its scheme and host.
    prefix = url[: url.rindex(path)] if path in url else url.partition("://")[0] + "://"
    if stores.exists(url) and store.info(path)["type"] == "file":
        return [url]
    if glob.has_magic(path) and not store.isdir(path):
        matches = {name: info["type"] for name, info in store.glob(path, detail=True).items()}
    else:
        matches = {path: "directory"}
    files: dict[str, None] = {}
    for match, kind in sorted(matches.items()):
        if any(prefix + folder in files for folder in _folders_above(match)):
            continue
        if kind == "directory":
            inside = (name for name in store.find(match) if "/." not in name.removeprefix(match.rstrip("/")))
            files |= dict.fromkeys(_accepted([prefix + name for name in sorted(inside)], wanted))
        elif not match.rpartition("/")[2].startswith("."):
            files[prefix + match] = None
    return list(files)


def _list_web(url: str, wanted: Recognizer) -> list[str]:
    """List the observations that a web folder's pages lead to, or those of them that match a pattern."""
    if "*" not in url:
        return list(_accepted(list(web_files(url)), wanted)) if is_web_folder(url) else [url]
    folder = url.partition("*")[0].rpartition("/")[0]
    pattern = re.compile(glob_translate(url.removeprefix(folder)))
    depth = MOST_DEPTH if "**" in url else url.removeprefix(folder).count("/") - 1
    return [file for file in web_files(folder, depth) if pattern.match(unquote(file.removeprefix(folder)))]


def _accepted(urls: list[str], wanted: Recognizer) -> Iterator[str]:
    """Yield the observation that each of a store's files is, or is a part of."""
    names = defaultdict(set)
    for url in urls:
        for folder in _folders_above(url):
            names[folder].add(url[len(folder) + 1 :].partition("/")[0])
    observations = {folder for folder, inside in names.items() if wanted.is_folder(folder, inside)}
    for url in urls:
        if whole := [folder for folder in _folders_above(url) if folder in observations]:
            yield whole[0]
        elif wanted.accepts(url):
            yield url
