import dataclasses
import re
import sys

import pytest

import radioray
from radioray.cli.main import main
from radioray.formats.writer import write_filterbank
from tests.sweeping.made_sweeps import scan, write_scan


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process and in an empty folder, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["radioray", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


def test_a_sweep_ends_with_its_strongest_hits(command, real_data):
    status, printed, errors = command("sweep", real_data / "voyager_carrier.fil", "--out", "run")
    assert (status, errors) == (0, "")
    frequency_mhz, drift_hz_s = map(float, printed.partition("observation\n")[2].split()[:2])
    assert frequency_mhz == pytest.approx(8419.297028, abs=6e-6)
    assert drift_hz_s == pytest.approx(-0.378, abs=0.02)


def test_a_failed_input_gives_status_1_and_one_line_and_shows_in_status(command, tmp_path):
    (tmp_path / "notes.fil").write_text("not a filterbank")
    status, printed, errors = command("sweep", write_scan("scan.fil"), "notes.fil", "--out", "run")
    assert status == 1
    assert "Swept 1 of 2 inputs, 1 failed" in printed
    assert re.fullmatch(r"radioray: \S+/notes.fil: is not a SIGPROC .*\n", errors)
    printed = command("status", "run")[1]
    assert all(words in printed for words in ("finished", "1 done, 1 failed", "notes.fil: is not", "Mpx/s"))
    assert "Swept 0 of 1 input, 1 already done" in command("sweep", "scan.fil", "--out", "run")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sweep scan.fil --out run --max-drift -1", "max_drift"),
        ("sweep scan.fil --out .", "holds something"),
        ("sweep scan.fil --out nowhere://run", "nowhere"),
        ("sweep @absent.txt --out run", "absent.txt"),
        ("sweep scan.fil --out run --config settings.yaml", "did you mean 'min_snr'"),
        ("demo --out .", "holds something"),
        ("status .", "is not a run"),
        ("submit --address 127.0.0.1:6379 -- demo", "dashboard"),
        ("submit --address 127.0.0.1:6379 -- swep", "swep"),
    ],
)
def test_a_wrong_call_gives_status_2_and_one_line(command, tmp_path, arguments, cause):
    write_scan("scan.fil")
    (tmp_path / "settings.yaml").write_text("min_srn: 10\n")
    status, _, errors = command(*arguments.split())
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scan.fil", "settings.yaml"]


def test_inspect_shows_the_plan_or_the_fault_and_headers_stay_text(command):
    write_filterbank(dataclasses.replace(scan(3 * 2**16), source_name="[red]star\x1b[2J"), "scan.h5")
    status, printed, errors = command("inspect", "absent.h5", "scan.h5", "--shard-channels=65536")
    assert status == 1
    assert "absent.h5: no such file" in errors
    for fact in (
        "16 samples x 196608 channels",
        "0.0102 Hz/s",
        "3, of up to 16 samples x 65536",
        "[red]star",
    ):
        assert fact in printed
    assert "\x1b" not in printed


def test_the_demo_finds_what_it_injected_and_can_be_run_again(command, tmp_path):
    for _ in range(2):
        status, printed, _ = command("demo", "--out", "run")
        assert status == 0
        assert "Found 5 of 5 injected signals, and 0 other hits" in printed
    assert [line.split()[0] for line in printed.splitlines() if line.endswith("  candidate")] == ["sky"]
    assert printed.splitlines()[-1].endswith(str(tmp_path / "run" / "report.html"))
    assert (tmp_path / "run" / "report.html").is_file()


def test_the_demo_does_not_add_to_a_real_run(command):
    run = radioray.sweep(write_scan("scan.fil"), "run")
    assert command("demo", "--out", "run")[0] == 2
    assert len(run.observations) == 1


def test_verbose_shows_the_traceback_that_the_run_keeps(command, tmp_path):
    (tmp_path / "faulty.py").write_text("def flag(frame):\n    return 1 / 0\n")
    sweep = ["sweep", write_scan("scan.fil"), "--out=run", "--flagger=faulty:flag"]
    assert "Traceback" not in command(*sweep)[2]
    assert "return 1 / 0" in command(*sweep, "--verbose")[2]
    assert "return 1 / 0" in next((tmp_path / "run/logs").iterdir()).read_text()


def test_failed_inputs_can_be_allowed_unless_all_fail(command):
    options = ["absent.fil", "--out=run", "--allow-failed-inputs"]
    assert (command("sweep", *options)[0], command("sweep", write_scan("scan.fil"), *options)[0]) == (1, 0)
