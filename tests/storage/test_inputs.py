import pytest

from radioray.errors import UsageError
from radioray.formats.reader import find_observations
from tests.formats.made_files import powers, write_fil

NAMES = ["night [1]/a b.fil", "night [1]/é[x].H5", "other/a b.fil", "other/deep/scan.0001"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*NAMES, "other/._a b.fil"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_fil(tmp_path / name, powers((2, 1, 8)))
    (tmp_path / "other/README").write_text("cloudy")
    return [str(tmp_path / name) for name in NAMES]


def test_a_folder_gives_its_observations_at_any_depth_and_nothing_else(files, tmp_path):
    (tmp_path / "other/deep/loop").symlink_to(tmp_path)
    assert find_observations(".") == files


def test_brackets_in_a_name_that_exists_are_no_pattern(files):
    assert find_observations(NAMES[1]) == files[1:2]
    assert find_observations("night [1]/*") == files[:2]
    assert find_observations("**/a*.fil") == [files[0], files[2]]


def test_one_file_named_in_many_ways_is_one_input(files, tmp_path):
    (tmp_path / "link.fil").symlink_to(files[2])
    ways = [
        NAMES[2],
        tmp_path / NAMES[2],
        f"file://{files[2]}",
        "other/deep/../a b.fil",
        "link.fil",
        "other/*.fil",
    ]
    assert find_observations(ways) == files[2:3]


def test_names_that_lead_nowhere_are_kept_to_be_reported(files, tmp_path):
    (tmp_path / "empty").mkdir()
    names = ["gone.fil", "*.uvh5", "empty"]
    assert find_observations(names) == [str(tmp_path / name) for name in names]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_windows_saves_it(files, tmp_path, encoding):
    lines = [f'"{files[1]}"', "", "# second night", "  other\\a b.fil \t", "deep/*"]
    (tmp_path / "other/list.txt").write_bytes("\r\n".join(lines).encode(encoding))
    assert find_observations("@other/list.txt") == files[1:]


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"# none\n", "no input"), (b"a\xe9.fil", "UTF-8")]
)
def test_a_list_that_gives_nothing_is_a_wrong_call(tmp_path, content, cause):
    if content:
        (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(UsageError, match=rf"list\.txt.*{cause}"):
        find_observations(f"@{tmp_path}/list.txt")
