import json
import sys
import textwrap
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import radioray
from radioray import InputError, Spectrogram, UsageError
from radioray.formats.writer import write_filterbank
from radioray.tiling import Tiling
from tests.sweeping.made_sweeps import write_scan

TILE = 2**16


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working directory with one scan, and a way to write a module there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_scan("scan.fil", tones=[(1000, 0.0)])
    return lambda name, code: Path(name).write_text(textwrap.dedent(code).lstrip())


def brightest_track(frame):
    """One straight line through each sample's brightest pixel, with an error that differs between tiles."""
    samples = np.flatnonzero(frame.data.max(axis=1) > 5)
    if len(samples) < 2:
        return {}
    slope, start = np.polyfit(samples, frame.data[samples].argmax(axis=1), 1)
    start += 2 * np.cos(frame.fch1_mhz * 1e3)
    frequency_mhz = frame.fch1_mhz + start * frame.foff_hz / 1e6
    return {
        "frequency_mhz": [frequency_mhz],
        "drift_hz_s": [slope * frame.foff_hz],
        "snr": [len(samples) ** 0.5],
    }


def frame_with(first_channel, slope, n_samples, n_channels):
    data = np.zeros((n_samples, n_channels), np.float32)
    data[np.arange(n_samples), np.rint(first_channel + slope * np.arange(n_samples)).astype(int)] = 10
    return Spectrogram(data, 1400.0, -2.0, 1.0)


@pytest.mark.parametrize("slope", [0.0, 1.5, -1.5])
@pytest.mark.parametrize("offset", [-30, -12, -1, 0, 1, 12, 30])
def test_a_signal_at_a_tiles_edge_is_one_hit(offset, slope):
    hits = radioray.detect(frame_with(TILE + offset, slope, 16, 2 * TILE), detector=brightest_track)
    assert hits["channel"].to_pylist() == [pytest.approx(TILE + offset, abs=3)]


def test_a_signal_through_several_parts_in_time_is_one_hit():
    (hit,) = radioray.detect(frame_with(300, 0.1, 2500, 1024), detector=brightest_track).to_pylist()
    assert (hit["time_start"], hit["time_stop"], hit["snr"]) == (0, 2500, pytest.approx(50))
    assert (hit["channel"], hit["drift_hz_s"]) == (pytest.approx(300, abs=3), pytest.approx(-0.2, abs=0.005))


def test_close_signals_at_an_edge_stay_apart_and_min_snr_holds():
    def lit_channels(frame):
        (channels,) = frame.data[0].nonzero()
        frequency_mhz = frame.fch1_mhz + channels * frame.foff_hz / 1e6
        return {"frequency_mhz": frequency_mhz, "drift_hz_s": 0 * channels, "snr": frame.data[0, channels]}

    data = np.zeros((4, 2 * TILE))
    data[:, TILE - 2 : TILE + 2] = [9, 20, 30, 40]
    hits = radioray.detect(Spectrogram(data, 1400, 1, 1), detector=lit_channels, min_snr=10)
    assert hits["channel"].to_pylist() == [TILE - 1, TILE, TILE + 1]


def test_scores_are_cut_at_the_threshold_and_the_pixels_are_the_models_to_change():
    def scores(frame):
        frame.data[:] /= 10
        return frame.data

    scores.tiling = Tiling(3, 4, 1, 1)
    data = np.random.default_rng(0).uniform(0, 10, (7, 10)).astype(np.float32)
    frame = Spectrogram(data.copy(), 1400, 1e5, 1)
    assert (radioray.flag(frame, flagger=scores) == (data > 5)).all()
    assert (radioray.flag(frame, flagger=scores, flag_threshold=0.8) == (data > 8)).all()


def test_classes_with_the_protocols_choose_their_tiles(project):
    class Detector:
        def tiling(self, geometry):
            return Tiling(geometry.n_samples, 512)

        def search(self, pixels, tile, geometry):
            spectrum = pixels.mean(axis=0)
            return {
                "at": [tile.read.channel_start + spectrum.argmax()],
                "level": [spectrum.max()],
            }, pixels.size

        def finish(self, findings, geometry):
            at = findings["at"].to_numpy()[findings["level"].to_numpy().argmax()]
            return {"frequency_mhz": [geometry.frequency_mhz(at)], "drift_hz_s": [0], "snr": [len(findings)]}

    class Flagger:
        def tiling(self, geometry):
            return Tiling(8, 1024)

        def flag(self, pixels, tile, geometry):
            row = vars(tile.owned) | {"channel_stop": tile.owned.channel_start + 1, "score": 1.0}
            return pa.Table.from_pylist([row])

    run = radioray.sweep("scan.fil", "run", detector=Detector, flagger=Flagger())
    assert run.hits.select(["channel", "snr", "kind"]).to_pylist() == [
        {"channel": 1000, "snr": 8, "kind": "steady"}
    ]
    assert run.mask("scan.fil").all(axis=0).nonzero()[0].tolist() == [0, 1024, 2048, 3072]


@pytest.mark.parametrize(
    ("role", "body", "line", "cause"),
    [
        ("flagger", "return helper(frame)", 3, "ZeroDivisionError"),
        ("flagger", "return np.concatenate([frame.data, [1]])", 5, "ValueError"),
        (
            "flagger",
            "return frame.data.T > 0",
            4,
            r"shape \(16, 4096\), but returned bool of shape \(4096, 16\)",
        ),
        ("flagger", "return frame.data + 2", 4, "scores must lie from 0 to 1"),
        ("flagger", "pass", 4, "returned NoneType"),
        ("detector", "return {'frequency_mhz': [1.0], 'snr': [1]}", 4, "has no drift_hz_s"),
        (
            "detector",
            "return {'frequency_mhz': [8e9], 'drift_hz_s': [0], 'snr': [1]}",
            4,
            "outside the frame",
        ),
        ("detector", "return {'frequency_mhz': [np.nan], 'drift_hz_s': [0], 'snr': [1]}", 4, "not finite"),
        ("detector", "return 3", 4, "pyarrow.table refuses"),
    ],
)
def test_a_fault_points_at_the_users_line_and_its_traceback_is_kept(project, role, body, line, cause):
    project(
        "faulty.py",
        f"import numpy as np\ndef helper(frame):\n    return 1 / 0\ndef model(frame):\n    {body}\n",
    )
    message = rf"faulty\.py, line {line}, in \w+: .*{cause}"
    with pytest.warns(UserWarning, match=rf"scan\.fil: .*{message}"):
        radioray.sweep("scan.fil", "run", **{role: "faulty:model"})
    assert "Traceback" in next(Path("run/logs").iterdir()).read_text()
    with radioray.open_observation("scan.fil") as observation:
        frame = observation.spectrogram()
    with pytest.raises(InputError, match=message):
        (radioray.flag if role == "flagger" else radioray.detect)(frame, **{role: "faulty:model"})


@pytest.mark.parametrize(
    ("code", "choice", "message"),
    [
        ("", "absent:model", "no module absent"),
        ("", "wrong:model", "has no attribute 'model'"),
        ("", "wrong.py:model", "as in wrong:model"),
        ("model = 3", "wrong:model", "is not a flagger"),
        ("\n\ndef model(:", "wrong:model", r"wrong\.py, line 1"),
        ("import not_installed", "wrong:model", r"wrong\.py, line 1.*not_installed"),
        (
            "class model:\n def __init__(self):\n  open('lost.pt')",
            "wrong:model",
            r"wrong\.py, line 3.*lost\.pt",
        ),
    ],
)
def test_a_model_that_cannot_be_loaded_is_a_wrong_call(project, code, choice, message):
    project("wrong.py", code)
    with pytest.raises(UsageError, match=message):
        radioray.sweep("scan.fil", "run", flagger=choice)
    assert not Path("run").exists()


def test_a_resume_refuses_a_change_to_the_module_or_to_one_that_it_imports(project):
    project("levels.py", "LEVEL = 2")
    project(
        "mine.py",
        "def flag(frame):\n    from levels import LEVEL\n    return frame.data > LEVEL * frame.data.mean()",
    )
    first = radioray.sweep("scan.fil", "run", flagger="mine:flag")
    assert first.settings.flagger == "mine:flag"
    assert radioray.sweep("scan.fil", "run", flagger=sys.modules["mine"].flag).record == first.record
    project("levels.py", "LEVEL = 0")
    with pytest.raises(UsageError, match="flagger was mine:flag with source"):
        radioray.sweep("scan.fil", "run", flagger="mine:flag")
    assert radioray.sweep("scan.fil", "other", flagger="mine:flag").mask("scan.fil").all()


class Above:
    def __init__(self, level):
        self.level, self.calls = np.array([level]), []

    def __call__(self, frame):
        self.calls.append(1)
        return frame.data > self.level


@pytest.mark.parametrize(
    "make",
    [
        Above,
        lambda level: lambda frame: frame.data > level,
        lambda level: partial(Above.__call__, Above(level)),
    ],
)
def test_an_object_counts_by_its_values_but_not_by_what_it_does_to_itself(project, make):
    model = make(2.0)
    for again in (model, model, make(2.0)):
        radioray.sweep("scan.fil", "run", flagger=again)
    with pytest.raises(UsageError, match="other settings"):
        radioray.sweep("scan.fil", "run", flagger=make(3.0))


def test_opening_a_run_or_a_model_folder_imports_nothing_that_it_names(project):
    project("spy.py", "open('imported', 'w').close()\nflag = lambda frame: frame.data > 2")
    radioray.sweep("scan.fil", "run", flagger="spy:flag")
    Path("imported").unlink()
    del sys.modules["spy"]
    card = Path("run/models/detector/model.json")
    card.write_text(json.dumps(json.loads(card.read_text()) | {"kind": "spy:flag"}))

    run = radioray.Run("run")
    assert (len(run.hits), run.model("flagger"), run.settings.flagger) == (1, None, "spy:flag")
    radioray.export(run, "csv", "csv")
    with pytest.raises(UsageError, match="not a detector"):
        radioray.sweep("scan.fil", "other", detector="run/models/detector")
    assert not Path("imported").exists()


def test_inject_measures_a_users_detector(project):
    write_filterbank(
        Spectrogram(np.random.default_rng(0).gamma(100, size=(16, 2**14)), 1400, -2.8, 18.0), "noise.fil"
    )

    def bright_only(frame):
        return radioray.detect(frame, detector="dedoppler", min_snr=40)

    tones = radioray.inject(
        "noise.fil", "out", detector=bright_only, signals=30, snr_low=10, snr_high=160
    ).injections
    snr, recovered = tones["snr"].to_numpy(), tones["recovered"].to_numpy()
    assert recovered[snr > 60].all() and (snr > 60).any()  # noqa: PT018
    assert not recovered[snr < 25].any()
