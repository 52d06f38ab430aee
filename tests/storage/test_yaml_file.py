import pytest

from radioray.errors import UsageError
from radioray.settings import SearchSettings, Strict
from radioray.storage.yaml_file import load_yaml


class Stage(Strict):
    learning_rate: float
    epochs: int = 1


class Recipe(Strict):
    search: SearchSettings = SearchSettings()
    stages: list[Stage] | None = None
    note: str = ""


def load(tmp_path, content):
    (tmp_path / "a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_yaml(tmp_path / "a.yaml", Recipe)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it_and_windows_saves_it(tmp_path, encoding):
    text = "--- # été\r\nnote: no\r\nstages:\r\n- {learning_rate: 1e-3, epochs: 010}\r\n"
    text += "search:\r\n  max_drift: '2'  \r\n"
    expected = Recipe(note="no", stages=[Stage(learning_rate=0.001, epochs=10)], search={"max_drift": 2})
    assert load(tmp_path, text.encode(encoding)) == expected


def test_an_empty_file_gives_the_defaults(tmp_path):
    assert load(tmp_path, "# nothing yet\n") == Recipe()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("search: {max-drift: 1}", "unknown key 'search.max-drift' .did you mean 'max_drift'"),
        ("search: {MinSNR: 1}", "did you mean 'min_snr'"),
        ("stages: [{learnig_rate: 1}]", "did you mean 'learning_rate'"),
        ("colour: red", "the keys are search, stages, note"),
        ("search: {max_drift: -1}", "max_drift is -1: should be greater"),
        ("search: {max_drift: true}", "should be a number"),
        ("search: {max_drift: .nan}", "finite"),
        ("search:\n  max_drift: 0,5", "max_drift is '0,5'"),
        ("note: a\nnote: b", "line 2: found duplicate key .note"),
        ("search:\n\tmax_drift: 1", "line 2.*not tabs"),
        ("note:\xa0a\nstages: []", "no-break"),
        ("note:a", "space after the colon"),
        ("note: !!python/object/apply:os.getcwd []", "line 1"),
        (b"note: \xe9t\xe9", "UTF-8"),
    ],
)
def test_a_mistake_is_one_line_with_the_file_and_the_fix(tmp_path, text, message):
    with pytest.raises(UsageError, match=rf"a\.yaml.*{message}") as caught:
        load(tmp_path, text)
    assert "\n" not in str(caught.value)
