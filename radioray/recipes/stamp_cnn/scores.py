"""Measure what the CNN adds: `cascade` beside `dedoppler` on scenes that neither has seen."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from radioray.api import run_detector
from radioray.cluster.map import map_items
from radioray.detection.cascade import Cascade
from radioray.detection.findings import KINDS, MOSTLY_LIT, hit_channels, is_broad
from radioray.learning.curves import png
from radioray.learning.job import write_rows
from radioray.recipes.stamp_cnn.data import Scenes, Split, scenes_of_part
from radioray.settings import SearchSettings
from radioray.storage import stores
from radioray.storage.model_folder import StoredModel
from radioray.synthesis.emitters import Emitter
from radioray.synthesis.scenes import Scene
from radioray.text_tables import markdown

Rows = list[dict[str, Any]]
# Signals from this S/N up are clear, and those from the second are strong.
CLEAR_SNR, STRONG_SNR = 15, 50


def compare(settings: Scenes, n_parts: int, model: StoredModel, out: str) -> str:
    items = [("test", part) for part in range(n_parts)] + [("unseen", 0)]
    rows = [row for part in map_items(partial(_score_part, settings, model), items) for row in part]
    write_rows(f"{out}/hits.parquet", rows)
    column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    test = {name: values[column["split"] == "test"] for name, values in column.items()}
    min_score = model.config["min_score"]
    stores.write_atomic(f"{out}/false_hits.png", _curves_png(test, min_score))
    tables = _at_equal_recall(test, min_score), _by_family(column, min_score), _confusion(test, min_score)
    report = "\n\n".join(map(markdown, tables))
    stores.write_atomic(f"{out}/results.md", report.encode() + b"\n")
    return report


def _score_part(settings: Scenes, model: StoredModel, item: tuple[Split, int]) -> Rows:
    return [
        {"split": item[0], **row} for scene in scenes_of_part(settings, *item) for row in _score(scene, model)
    ]


def _score(scene: Scene, model: StoredModel) -> Rows:
    """List each hit of `dedoppler`, with the CNN's score and kind, and each emitter that was missed."""
    geometry = scene.frame.geometry
    cascade = Cascade(SearchSettings(max_drift=scene.max_drift), model)
    cascade.min_score = 0.0
    table = run_detector(cascade, scene.frame)
    hits = {name: table[name].to_numpy() for name in table.column_names}
    owners = scene.identify(
        hit_channels(table, geometry),
        hits["time_start"],
        hits["time_stop"],
        hits["width_hz"] / abs(geometry.foff_hz),
        hits["snr"],
    )
    found = list(zip(owners, hits["snr"], hits["score"], hits["kind"], strict=True))
    missed = [(i, 0.0, -1.0, "") for i in range(len(scene.emitters)) if i not in owners]
    return [
        {"snr": snr, "score": score, "kind": kind, "family": "", "true_snr": 0.0, "true_kind": ""}
        | (_truth(scene.emitters[i], scene.families[i], abs(geometry.foff_hz)) if i >= 0 else {})
        for i, snr, score, kind in found + missed
    ]


def _truth(emitter: Emitter, family: str, channel_hz: float) -> dict[str, Any]:
    """Describe an emitter. It has no kind within a factor of 1.5 of `broad`, or drifting under 2 widths."""
    shift = abs(emitter.centres[-1] - emitter.centres[0])
    if is_broad(emitter.fwhm * 1.5, channel_hz):
        kind = "broad" if is_broad(emitter.fwhm / 1.5, channel_hz) else ""
    elif np.ptp(np.flatnonzero(emitter.envelope > 1e-9)) + 1 < 0.8 * MOSTLY_LIT * len(emitter.envelope):
        kind = "intermittent"
    elif emitter.shape != "continuous" or not emitter.lit.all():
        kind = "intermittent" if emitter.shape == "intermittent" else ""
    elif family in ("wandering", "curved", "swinging"):
        kind = ""
    else:
        kind = "steady" if shift == 0 else "drifting" if shift > 2 * max(emitter.fwhm, 1) else ""
    return {"family": family, "true_snr": emitter.snr, "true_kind": kind}


def _curve(test: dict[str, np.ndarray], by: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return threshold, recall and false hits, as the threshold on a column is lowered."""
    hits = np.flatnonzero(test["snr"] > 0)
    hits = hits[np.argsort(-test[by][hits])]
    real = test["family"] != ""
    return test[by][hits], np.cumsum(real[hits]) / real.sum(), np.cumsum(~real[hits])


def _at_equal_recall(test: dict[str, np.ndarray], min_score: float) -> Rows:
    scores, recall, false = _curve(test, "score")
    _, plain_recall, plain_false = _curve(test, "snr")
    default = np.searchsorted(-scores, -min_score, side="right") - 1
    equal = np.searchsorted(plain_recall, recall[default])
    points = {
        "cascade": (recall[default], false[default]),
        "dedoppler, at the same recall": (plain_recall[equal], plain_false[equal]),
        "dedoppler": (plain_recall[-1], plain_false[-1]),
    }
    n_signals = int((test["family"] != "").sum())
    return [
        {"detector": name, "signals": n_signals, "recall": float(share), "false hits": int(count)}
        for name, (share, count) in points.items()
    ]


def _by_family(column: dict[str, np.ndarray], min_score: float) -> Rows:
    rows = []
    for family in sorted(set(column["family"]) - {""}):
        strong = (column["family"] == family) & (column["true_snr"] >= STRONG_SNR)
        if strong.any():
            rows.append(
                {
                    "family": str(family),
                    "in training": "no" if "unseen" in column["split"][strong] else "yes",
                    "strong signals": int(strong.sum()),
                    "dedoppler": float(np.mean(column["snr"][strong] > 0)),
                    "cascade": float(np.mean(column["score"][strong] >= min_score)),
                }
            )
    return rows


def _confusion(test: dict[str, np.ndarray], min_score: float) -> Rows:
    clear = (test["true_snr"] >= CLEAR_SNR) & (test["score"] >= min_score)
    return [
        {"true kind": truth}
        | {kind: int(np.sum(clear & (test["true_kind"] == truth) & (test["kind"] == kind))) for kind in KINDS}
        for truth in KINDS
    ]


def _curves_png(test: dict[str, np.ndarray], min_score: float) -> bytes:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Share of the signals found", ylabel="False hits", yscale="log")
    axes.plot(*_curve(test, "snr")[1:], label="dedoppler, by S/N")
    axes.plot(*_curve(test, "score")[1:], label="cascade, by score")
    default = _at_equal_recall(test, min_score)[0]
    axes.plot(default["recall"], default["false hits"], "ko", label="cascade's default")
    axes.set_xlim(0.5, 1)
    axes.legend(loc="lower right")
    return png(figure)
