"""Measurement Sets as other programs write them, made with casacore alone."""

import hashlib

import numpy as np
from casacore import tables

BASELINES = [(0, 1), (0, 2), (1, 2), (2, 2)]
# Each data description's channels in Hz, and casacore's codes of its polarizations with radioray's names.
WINDOWS = [
    (1.4e9 + 1e5 * np.arange(64), {9: "xx", 10: "xy", 11: "yx", 12: "yy"}),
    (1.7e9 - 2e5 * np.arange(37), {5: "rr", 8: "ll"}),
]
START_S = 60000 * 86400.0
LINE_CHANNEL = 20


def write_ms(path, windows=WINDOWS, n_samples=24, storage="tiled", seed=0, column="DATA"):
    """Noise with a bright line in some samples and some earlier flags, in shuffled rows.

    The scan changes at sample 8 and the field at 16. Returns each product's rows and polarization.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(
        [(w, *pair, t) for w in range(len(windows)) for pair in BASELINES for t in range(n_samples)]
    )
    window, first, second, sample = rows.T
    with _empty_set(path, windows, storage, column) as table:
        table.addrows(len(rows))
        scalars = {
            "DATA_DESC_ID": window,
            "ANTENNA1": first,
            "ANTENNA2": second,
            "TIME": START_S + 8.0 * sample,
        }
        scalars |= {"SCAN_NUMBER": sample // 8 > 0, "FIELD_ID": sample // 16 > 0}
        for name, values in scalars.items():
            table.putcol(name, values if name == "TIME" else values.astype(np.int32))
        table.putcol("INTERVAL", np.full(len(rows), 8.0))
        table.putcol("FLAG_ROW", rng.random(len(rows)) < 0.03)
        for row in range(len(rows)):
            shape = tuple(map(len, windows[window[row]]))
            pixels = rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]
            pixels[LINE_CHANNEL + seed] += 1000 * (sample[row] % 4 == 1)
            table.putcell(column, row, pixels)
            table.putcell("FLAG", row, rng.random(shape) < 0.02)
    _describe(path, windows)
    order = np.argsort(sample)
    return {
        f"{a}-{b}:{name}" + f":{w}" * (len(windows) > 1): (
            order[(rows[order, :3] == (w, a, b)).all(axis=1)],
            index,
        )
        for w, (_, polarizations) in enumerate(windows)
        for a, b in BASELINES
        for index, name in enumerate(polarizations.values())
    }


def write_multi_ms(whole, path):
    """Split a set by data description, into the layout that CASA's `partition` makes."""
    parts = [path.with_name(f"temporary{w}.ms") for w in (0, 1)]
    with opened(whole) as table:
        for w, part in enumerate(parts):
            table.query(f"DATA_DESC_ID == {w}").copy(str(part), deep=True).close()
    with tables.table(list(map(str, parts)), ack=False) as joined:
        joined.rename(str(path))
    # python-casacore can't put the parts inside, so their names are swapped for others of the same length.
    (path / "table.dat").write_bytes(
        (path / "table.dat").read_bytes().replace(b"./temporary", b"././SUBMSS/")
    )
    (path / "SUBMSS").mkdir()
    for w, part in enumerate(parts):
        part.rename(path / f"SUBMSS/{w}.ms")
    for subtable in path.glob("SUBMSS/0.ms/*/"):
        (path / subtable.name).symlink_to(subtable.relative_to(path))
    return path


def _empty_set(path, windows, storage, column):
    """`storage` is tiled as CASA's, standard as Birli's, direct (of one fixed shape) or incremental."""
    fixed = {"shape": list(map(len, windows[0])), "options": 5} if storage == "direct" else {"ndim": 2}
    kinds = {"tiled": "TiledShapeStMan", "incremental": "IncrementalStMan"}
    columns, managers = [], {}
    for name, value in ((column, 0j), ("FLAG", False)):
        kind, group = (kinds[storage], name) if storage in kinds else ("StandardStMan", "StandardStMan")
        value_type = "complex" if name == column else "boolean"
        columns.append(
            tables.makearrcoldesc(
                name, value, valuetype=value_type, datamanagertype=kind, datamanagergroup=group, **fixed
            )
        )
        if storage == "tiled":
            tiles = {"DEFAULTTILESHAPE": np.array([4, 16, 8], np.int32)}
            managers[f"*{len(managers) + 1}"] = {"TYPE": kind, "NAME": name, "SPEC": tiles, "COLUMNS": [name]}
    return tables.default_ms(str(path), tables.maketabdesc(columns), managers)


def _describe(path, windows):
    subtables = {
        "FIELD": [{"NAME": "3C 286"}, {"NAME": "M 87"}],
        "SPECTRAL_WINDOW": [{"CHAN_FREQ": hz, "CHAN_WIDTH": np.gradient(hz)} for hz, _ in reversed(windows)],
        "POLARIZATION": [{"CORR_TYPE": np.array(list(codes), np.int32)} for _, codes in windows],
        "DATA_DESCRIPTION": [
            {"SPECTRAL_WINDOW_ID": len(windows) - 1 - w, "POLARIZATION_ID": w} for w in range(len(windows))
        ],
    }
    for name, rows in subtables.items():
        with opened(path / name, writable=True) as table:
            table.addrows(len(rows))
            for row, cells in enumerate(rows):
                for column, value in cells.items():
                    table.putcell(column, row, value)


def opened(path, writable=False):
    return tables.table(str(path), readonly=not writable, ack=False)


def cells(path, column="FLAG"):
    with opened(path) as table:
        return [table.getcell(column, row) for row in range(table.nrows())]


def plane(stored, place):
    rows, polarization = place
    return np.array([stored[row][:, polarization] for row in rows])


def flat(path, column="FLAG"):
    return np.concatenate([np.ravel(cell) for cell in cells(path, column)])


def snapshot(folder):
    """Every name under a folder, with its time and its content."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).digest())
        for path in (folder, *folder.rglob("*"))
    }
