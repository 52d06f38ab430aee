"""docs/survey.md, followed as the page gives it."""

import contextlib
import re
import shlex

import numpy as np
import pytest

from radioray.candidates.limits.flux import eirp_w, flux_w_m2
from tests.candidates.made_runs import GEOMETRY, signal, write_cadence, write_seven_beams
from tests.candidates.pages import opened
from tests.network import ROOT

PAGE = (ROOT / "docs/survey.md").read_text()
SKY_CHANNEL = 5000


def seven_beams(folder):
    in_all = [signal(channel, 0.0, [40] * 7) for channel in (700, 2100)]
    write_seven_beams(folder, [*in_all, signal(SKY_CHANNEL, 0.3, [0, 0, 30, 0, 0, 0, 0])])


def crowded_cadence(folder):
    comb = [signal(channel, -0.05, (30, 30)) for channel in np.arange(300, 2400, 70)]
    write_cadence(folder, [*comb, signal(SKY_CHANNEL, 0.3, (30, 0))])


@pytest.mark.parametrize("write_scans", [seven_beams, crowded_cadence])
def test_the_page_leads_from_scans_to_a_vetted_list_and_a_limit(tmp_path, network, browser, write_scans):
    write_scans(tmp_path / "scans")
    (tmp_path / "survey.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
    for line in re.findall(r"^radioray \w+ .*/.*", PAGE, re.M):
        fewer = ["--signals=100", "--cpus=1"] if "inject" in line else []
        network.run(*shlex.split(line), *fewer, cwd=tmp_path)
    page, incidents = opened(browser, tmp_path / "runs/survey/report.html")
    page.keyboard.press("1")
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    with contextlib.chdir(tmp_path):
        exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.S)), results := {})
    assert incidents == []
    assert results["vetted"].frequency_mhz.tolist() == pytest.approx(
        [GEOMETRY.frequency_mhz(SKY_CHANNEL)], abs=1e-5
    )
    assert len(results["files"]) == len(list((tmp_path / "scans").iterdir()))
    assert 10 < results["eirp_w"] / eirp_w(flux_w_m2(1, 10, 2, GEOMETRY), 50) < 60
    assert results["bandwidth_mhz"] == pytest.approx(
        GEOMETRY.n_channels * abs(GEOMETRY.foff_hz) / 1e6, rel=0.01
    )
