"""What a header may claim. Each limit lies well beyond any real product; past one, a file is refused."""

import math
from collections.abc import Mapping
from typing import Any

from radioray.geometry import Geometry

CHANNELS = (1, 1 << 35)
SAMPLES = (1, 1 << 32)
PIXELS = (1, 1 << 40)
IFS = (1, 2, 4)
FCH1_MHZ = (0, 1e7)
CHANNEL_WIDTH_HZ = (1e-4, 1e10)
TSAMP_S = (1e-9, 1e6)
START_MJD = (0, 1e7)
CHUNK_BYTES = (1, 1 << 30)
VISIBILITY_ROWS = (1, 1 << 25)
MEASUREMENT_SET_ROWS = (1, 1 << 28)
VISIBILITY_CHANNELS = (1, 1 << 22)
POLARIZATIONS = (1, 12)


def require(name: str, value: Any, limits: tuple[float, float]) -> None:
    """Refuse a value outside its limits."""
    if not limits[0] <= value <= limits[1]:
        raise ValueError(f"{name} is {value}, outside the limits {limits[0]:g} to {limits[1]:g}")


def require_ifs(n_ifs: Any) -> None:
    """Refuse a number of IFs that no instrument writes."""
    if n_ifs not in IFS:
        raise ValueError(f"nifs is {n_ifs}, but must be 1, 2 or 4")


def checked(geometry: Geometry) -> Geometry:
    """Return a geometry, if it lies within the limits."""
    require("nchans", geometry.n_channels, CHANNELS)
    require("the number of samples", geometry.n_samples, SAMPLES)
    require("the number of pixels", geometry.n_samples * geometry.n_channels, PIXELS)
    require("fch1 in MHz", geometry.fch1_mhz, FCH1_MHZ)
    require("the channel width (foff) in Hz", abs(geometry.foff_hz), CHANNEL_WIDTH_HZ)
    require("tsamp in s", geometry.tsamp_s, TSAMP_S)
    require("tstart in MJD", geometry.start_mjd, START_MJD)
    return geometry


def number(header: Mapping[str, Any], key: str, default: float | None = None) -> float:
    """Return a keyword that must be a number."""
    value = header.get(key, default)
    if value is None:
        raise ValueError(f"the header has no {key}")
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{key} is {value!r:.40}, which is not a number") from None


def filterbank_geometry(header: Mapping[str, Any], n_samples: int, n_channels: int) -> Geometry:
    """Make the axes from the keywords that SIGPROC and FBH5 share."""
    nfpc = number(header, "nfpc", 0)
    return checked(
        Geometry(
            n_samples,
            n_channels,
            fch1_mhz=number(header, "fch1"),
            foff_hz=number(header, "foff") * 1e6,
            tsamp_s=number(header, "tsamp"),
            start_mjd=number(header, "tstart", 0),
            source_name=str(header.get("source_name", "")).strip(),
            # Writers that don't know it put 0 or -1.
            nfpc=int(nfpc) if 1 < nfpc <= CHANNELS[1] else None,
        )
    )


def plain(value: Any) -> Any:
    """Return a header's value as JSON can hold it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return plain(value[0]) if len(value) == 1 else [plain(item) for item in value]
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    if isinstance(value, bytes):
        return value.partition(b"\0")[0].decode(errors="replace")
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def angles(header: Mapping[str, Any]) -> tuple[float, float] | None:
    """Return `src_raj` and `src_dej` as the header gives them, if both are believable numbers."""
    ra, dec = header.get("src_raj"), header.get("src_dej")
    if isinstance(ra, int | float) and isinstance(dec, int | float) and max(abs(ra), abs(dec)) <= 1e7:
        return ra, dec
    return None
