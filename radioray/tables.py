"""The columns of a run's tables."""

import pyarrow as pa

# What a detector knows of a signal. `channel` is the file's channel nearest to `frequency_mhz`.
SIGNALS = pa.schema(
    {
        "frequency_mhz": pa.float64(),
        "drift_hz_s": pa.float64(),
        "width_hz": pa.float64(),
        "snr": pa.float64(),
        "score": pa.float64(),
        "kind": pa.string(),
        "channel": pa.int64(),
        "drift_error_hz_s": pa.float64(),
        "start_mjd": pa.float64(),
        "source_name": pa.string(),
        "time_start": pa.int64(),
        "time_stop": pa.int64(),
        "curvature_hz_s2": pa.float64(),
    }
)
HITS = pa.schema(
    [
        ("observation", pa.string()),
        *SIGNALS,
        ("rfi_fraction", pa.float64()),
        ("id", pa.string()),
        ("family", pa.string()),
        ("ra_deg", pa.float64()),
        ("dec_deg", pa.float64()),
        ("beam", pa.int64()),
    ]
)

# What a flagger knows: half-open ranges of indices into the file as stored, no two overlapping.
RECTANGLES = pa.schema(
    {
        "time_start": pa.int64(),
        "time_stop": pa.int64(),
        "channel_start": pa.int64(),
        "channel_stop": pa.int64(),
        "score": pa.float32(),
    }
)
# `is_new` is false for a flag that the file already had.
FLAGS = pa.schema(
    [("observation", pa.string()), ("product", pa.string()), *RECTANGLES, ("is_new", pa.bool_())]
)

# An input that failed has only `observation`, `status` and `error` for certain. Nothing here depends on
# when or where the sweep ran, so that two runs can be compared.
OBSERVATIONS = pa.schema(
    {
        "observation": pa.string(),
        "status": pa.string(),
        "error": pa.string(),
        "notes": pa.string(),
        "n_hits": pa.int64(),
        "n_dc_spikes": pa.int64(),
        "searched_fraction": pa.float64(),
        "searched_bandwidth_mhz": pa.float64(),
        "flagged_fraction": pa.float64(),
        "new_flagged_fraction": pa.float64(),
        "source_name": pa.string(),
        "start_mjd": pa.float64(),
        "fch1_mhz": pa.float64(),
        "foff_hz": pa.float64(),
        "tsamp_s": pa.float64(),
        "n_samples": pa.int64(),
        "n_channels": pa.int64(),
        "nfpc": pa.int64(),
        "n_products": pa.int64(),
        "n_pixels": pa.int64(),
        "format": pa.string(),
        "header": pa.string(),
        "size_bytes": pa.int64(),
        "stamp": pa.string(),
        "radioray_version": pa.string(),
    }
)
