"""Time the detector and the flagger on a torch device, from host memory, beside one core. It needs no Ray.

python -m benchmarks.device [cuda|cpu]
"""

import sys
import time

import numpy as np

import radioray
from benchmarks.speed_files import CASES, COARSE, gbt_geometry
from tests.detection.trials import scene, spaced_tones

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for geometry in (gbt_geometry(COARSE, nfpc=COARSE), CASES["300-rows"].geometry):
        tones = spaced_tones(geometry, rng, rng.uniform(-3.9, 3.9, 25), spacing=geometry.n_channels // 25)
        frame = scene(geometry, rng, tones, snr=30)
        # "cpu" chooses the Numba kernels; "cpu:0" is torch on the CPU.
        for device in ("cpu", sys.argv[1].replace("cpu", "cpu:0") if sys.argv[1:] else "cuda"):
            for function in (radioray.detect, radioray.flag):
                function(frame, device=device)
                start = time.perf_counter()
                result = function(frame, device=device)
                rate = frame.data.size / (time.perf_counter() - start)
                found = (
                    f"{len(result)} hits" if function is radioray.detect else f"{result.mean():.2%} flagged"
                )
                print(f"{function.__name__}, {frame.data.shape}, {device}: {rate / 1e6:.0f} Mpx/s, {found}")
