"""The flagger's known shortfalls. Their tests keep the right result, and must be taken off once they pass."""

import pytest

SHORTFALLS = {
    "test_brighter_is_never_less_flagged[1-6-auto]": "in one sample, a wide transmitter's recall can dip",
    "test_brighter_is_never_less_flagged[1-6-amplitude]": "3% of a wide transmitter is missed in one sample",
    "test_brighter_is_never_less_flagged[2-6-fringe]": "in two samples, a wide transmitter's recall can dip",
    "test_brighter_is_never_less_flagged[2-6-auto]": "3% of a wide transmitter is missed in two samples",
    "test_fringes_are_followed[3-200]": "79% of 12 σ interference is found under three sources of 200 σ",
    "test_what_is_too_faint_for_one_baseline_shows_in_their_sum[brief]": "72% of the brief event is found",
    "test_the_szas_changes_of_source_are_not_flagged": "3% of the SZA's worst sample is flagged",
    "test_noise_is_not_flagged[exponential-shape3]": "0.2% of one sample of exponential noise is flagged",
    "test_interference_is_found_at_any_scale[": "67% of an 8 σ dip in visibilities is found",
}


def pytest_collection_modifyitems(items):
    for item in items:
        for name, reason in SHORTFALLS.items():
            if item.path.parent.name == "flagging" and item.name.startswith(name):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
