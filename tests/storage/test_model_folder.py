import pickle

import numpy as np
import pytest

from radioray.errors import UsageError
from radioray.storage.model_folder import StoredModel, load_model, save_model

MODEL = StoredModel("stamp_cnn", {"width": 8}, {"weight": np.arange(6.0).reshape(2, 3).T})


def test_a_model_comes_back_as_it_was_saved(tmp_path):
    save_model(MODEL, str(tmp_path))
    loaded = load_model(str(tmp_path))
    assert (loaded.kind, loaded.config, loaded.sha256) == (MODEL.kind, MODEL.config, MODEL.sha256)
    np.testing.assert_array_equal(loaded.tensors["weight"], MODEL.tensors["weight"])


def test_pickled_weights_are_refused_and_not_run(tmp_path):
    class LeavesAMark:
        def __reduce__(self):
            return (tmp_path / "mark").touch, ()

    save_model(MODEL, str(tmp_path))
    (tmp_path / "weights.safetensors").write_bytes(pickle.dumps(LeavesAMark()))
    with pytest.raises(UsageError, match="not a model folder"):
        load_model(str(tmp_path))
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        ("", "not a model folder"),
        ("[]", "not a model folder"),
        ('{"format_version": 1, "config": {}}', "lacks 'kind'"),
        ('{"format_version": 1, "kind": "a", "config": 3}', "mapping"),
        ('{"format_version": 2, "kind": "a", "config": {}}', "format 2"),
    ],
)
def test_a_broken_card_is_a_wrong_call(tmp_path, card, cause):
    save_model(MODEL, str(tmp_path))
    (tmp_path / "model.json").write_text(card)
    with pytest.raises(UsageError, match=cause):
        load_model(str(tmp_path))


def test_a_model_that_diverged_is_refused(tmp_path):
    save_model(StoredModel("a", {}, {"bias": np.array([np.nan])}), str(tmp_path))
    with pytest.raises(UsageError, match="bias holds NaN"):
        load_model(str(tmp_path))
