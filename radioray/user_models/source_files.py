"""The files that make up a user's module, found by reading its source and never by running it."""

import ast
import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from radioray.errors import UsageError

# A file of one of these kinds is part of a model if the model's source names it.
WEIGHT_EXTENSIONS = (
    *(".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".keras", ".weights.h5"),
    *(".npy", ".npz", ".pkl", ".joblib"),
)

# Each file under the name that it has from the folder in which its module is imported.
Files = dict[str, Path]


class NoSuchModule(UsageError):
    """The module is not on this machine, though a cluster may have it installed."""


def find_module(module: str) -> Path:
    """Find a module's source in the working directory, or else where Python would."""
    top = module.partition(".")[0]
    for root in (os.getcwd(), *sys.path):
        if file := _file_of(module, Path(root).absolute()):
            return file
    # An editable install can have a finder of its own.
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if finder is not PathFinder)
    for spec in specs:
        if spec and spec.has_location and (file := _file_of(module, root_of(top, Path(str(spec.origin))))):
            return file
    raise NoSuchModule(f"there is no module {module} in {os.getcwd()}, and none is installed")


def root_of(module: str, file: Path) -> Path:
    """Return the folder from which the module in `file` is imported."""
    depth = module.count(".") + (file.name == "__init__.py")
    return file.parents[min(depth, len(file.parents) - 1)]


def files_of(module: str, file: Path) -> Files:
    """List a module's file, the user's other modules that it imports, and the weights that they name."""
    root, top = root_of(module, file), module.partition(".")[0]
    files: Files = {}
    waiting = [(module, file)]
    while waiting:
        name, source = waiting.pop()
        place = name.replace(".", "/") + ("/__init__.py" if source.name == "__init__.py" else ".py")
        if place in files:
            continue
        files[place], tree = source, _parsed(source)
        files |= {os.path.relpath(each, root): each for each in _named_weights(tree, source.parent, root)}
        package = name if source.name == "__init__.py" else name.rpartition(".")[0]
        for imported in {*_with_parents(name), *_imports(tree, package)}:
            head = imported.partition(".")[0]
            is_own = head != "radioray" and (head == top or not is_installed(root))
            if is_own and (found := _file_of(imported, root)):
                waiting.append((imported, found))
    return files


def digest(files: Files) -> str:
    """Hash the files' names and contents, wherever their folder lies."""
    hasher = hashlib.sha256()
    for place, file in sorted(files.items()):
        with file.open("rb") as content:
            hasher.update(place.encode() + hashlib.file_digest(content, "sha256").digest())
    return hasher.hexdigest()


def is_installed(path: Path) -> bool:
    """Tell whether a file or folder belongs to Python, to an installed library or to radioray."""
    return any(path.is_relative_to(folder) for folder in _library_folders())


@cache
def _library_folders() -> list[str]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    return [*standard, *site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])]


def _file_of(module: str, root: Path) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((file for file in (stem / "__init__.py", Path(f"{stem}.py")) if os.path.isfile(file)), None)


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise UsageError(f"{file}, line {error.lineno}: {error.msg}") from None
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield every name that may be a module which this source imports, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _with_parents(alias.name)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            for alias in node.names:
                yield from _with_parents(".".join(filter(None, [above, node.module, alias.name])))


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _named_weights(tree: ast.Module, beside: Path, root: Path) -> Iterator[Path]:
    """Yield the weight files under `root` that a string in the source names, from there or from `beside`."""
    for node in ast.walk(tree):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and text.endswith(WEIGHT_EXTENSIONS):
            places = {Path(os.path.normpath(folder / text)) for folder in (beside, root)}
            yield from (place for place in places if place.is_relative_to(root) and os.path.isfile(place))
