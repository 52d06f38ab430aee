"""The examples of docs/your_own_models.md, run as the page gives them."""

import re
import shlex
import struct

import numpy as np
import pytest
import torch

import radioray
from tests.network import ROOT
from tests.sweeping.made_sweeps import assert_same_tables, scan, write_scan

PAGE = (ROOT / "docs/your_own_models.md").read_text()
TILE = 2**16
STEADY = [(5000, 0.0), (TILE, 0.0)]


@pytest.fixture
def project(tmp_path):
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", PAGE, re.S):
        (tmp_path / name).write_text(code)
    write_scan(tmp_path / "scans/a.h5", 2 * TILE, STEADY)
    return tmp_path


def command(mentioning):
    (line,) = [line for line in PAGE.splitlines() if line.startswith("radioray sweep") and mentioning in line]
    return shlex.split(line)


def test_functions_give_the_same_tables_here_and_on_ray(project, network):
    with (project / "mine.py").open("a") as module:
        module.write("\n\ndef faint(frame):\n    return frame.data > 1.5 * np.median(frame.data)\n")
    sweep = [*command("mine:"), "--flagger=mine:faint"]
    network.run(*sweep, cwd=project)
    network.run(*sweep, "--out=runs/ray", "--cpus=2", "--shard-channels=1", cwd=project)
    assert sorted(radioray.Run(project / "runs/mine").hits["channel"].to_pylist()) == [5000, TILE]
    assert_same_tables(project / "runs/ray", project / "runs/mine")


def test_a_torch_model_is_built_once_a_process_and_its_weights_count(project, network):
    weights = {"weight": torch.zeros(1, 1, 3, 3), "bias": torch.tensor([-20.0])}
    weights["weight"][0, 0, 1, 1] = 10
    torch.save(weights, project / "unet.pt")
    counted = "        open('built', 'a').write('.')\n        self.device, "
    (project / "unet.py").write_text(
        (project / "unet.py").read_text().replace("        self.device, ", counted)
    )

    network.run(*command("unet:"), cwd=project)

    frame = scan(2 * TILE, STEADY)
    mask = radioray.Run(project / "runs/unet").mask(project / "scans/a.h5")
    assert mask[frame.data > 2.2 * np.median(frame.data)].all()
    assert 0 < mask.sum() <= (frame.data > 1.8 * np.median(frame.data)).sum()
    assert (project / "built").read_text() == "."
    torch.save(weights | {"bias": torch.tensor([-30.0])}, project / "unet.pt")
    assert (
        "flagger was unet:Flagger with source" in network.run(*command("unet:"), cwd=project, status=2).stderr
    )


def test_tiles_are_a_lazy_dataset_of_every_pixel(project, network, real_data):
    checks = f"""
import os, shutil
from radioray import open_observation
shutil.copy({str(real_data / "zen.2459122.30030.sum.bda.downsampled.uvh5")!r}, "vis.uvh5")
for name in ("scans/a.h5", "vis.uvh5"):
    with open_observation(name) as observation:
        rows = radioray.read_tiles(name, samples=5, channels=50_000 if "scans" in name else 100).take_all()
        seen = 0
        for row in rows:
            frame = observation.spectrogram(product=row["product"])
            wanted = frame.data[row["time_start"]:row["time_stop"], row["channel_start"]:row["channel_stop"]]
            pixels = row["pixels"] if "scans" in name else row["pixels"].copy().view("c8")[..., 0]
            np.testing.assert_array_equal(pixels[: len(wanted), : wanted.shape[1]], wanted)
            assert np.isnan(pixels[len(wanted) :]).all() and np.isnan(pixels[:, wanted.shape[1] :]).all()
            assert row["fch1_mhz"] == frame.geometry.frequency_mhz(row["channel_start"])
            seen += wanted.size
            assert row["observation"] == os.path.abspath(name)
        assert seen == sum(each.n_samples * each.n_channels for each in observation.products.values())
lazy = radioray.read_tiles("vis.uvh5")
os.remove("vis.uvh5")
assert lazy.count() > 0
"""
    printed = network.python((project / "tiles.py").read_text() + checks, cwd=project).stdout
    count, peak = re.search(r"(\d+) tiles; the brightest pixel is (\S+)", printed).groups()
    assert (int(count), float(peak)) == (128, pytest.approx(scan(2 * TILE, STEADY).data.max()))
    assert network.pids() == []


def test_an_installed_package_adds_a_format(project, network):
    group, entry = re.search(r'entry-points\."(.*)"\]\n(.*)', PAGE).groups()
    (info := project / "plain-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plain\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{entry.replace(chr(34), '')}\n")
    frame = scan(2 * TILE, STEADY)
    header = struct.pack("<4sqqddd", b"PLN1", *frame.data.shape, frame.fch1_mhz, frame.foff_hz, frame.tsamp_s)
    (project / "scans/b.pln").write_bytes(header + frame.data.astype("<f4").tobytes())

    network.radioray("sweep", "scans", "--out=run", cwd=project)

    run = radioray.Run(project / "run")
    assert run.observations["format"].to_pylist() == ["fbh5", "plain"]
    built_in, plain = (run.hits_of(project / "scans" / name)["channel"] for name in ("a.h5", "b.pln"))
    assert sorted(plain.to_pylist()) == sorted(built_in.to_pylist()) == [5000, TILE]
