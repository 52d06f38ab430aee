"""On random signals, brighter is never lost, and the CNN never overrules a strong track."""

import numpy as np
import pytest

from radioray.synthesis.emitters import FAMILIES
from tests.detection.trials import brightening


@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_a_signal_that_is_found_stays_found_as_it_brightens(family):
    trials = [brightening(family, np.random.default_rng([seed, *family.encode()])) for seed in range(8)]
    plain, kept = (np.concatenate(snrs, axis=1) for snrs in zip(*trials, strict=True))
    assert not (plain > 20)[kept == 0].any()
    assert not (np.maximum.accumulate(kept > 0) & (kept == 0)).any()
    assert kept[-1].all()
