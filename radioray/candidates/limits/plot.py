"""The picture that `inject` leaves."""

from typing import Any

import numpy as np
import pyarrow as pa

from radioray.candidates.limits.completeness import completeness, drift_groups
from radioray.candidates.plots import Plot
from radioray.synthesis.injection import Population


def plot_completeness(injections: pa.Table, population: Population) -> Plot:
    """Plot the recovered share against strength for each range of drift, and against drift and frequency."""
    figure = Plot(12, 3.6)
    by_strength, by_drift, by_frequency = figure.subplots(1, 3, sharey=True, width_ratios=(3, 2, 2))
    groups = list(drift_groups(injections))
    for low, high, tones in groups[:-1] or groups:
        _draw(by_strength, completeness(tones, population), "strength", "o-", f"{low:g} to {high:g} Hz/s")
    by_strength.set(
        xlabel="Strength (S/N if undrifted, in one channel)", ylabel="Share recovered", xscale="log"
    )
    by_strength.xaxis.set_major_formatter("{x:g}")
    by_strength.legend(loc="lower right", fontsize=8)
    whole = completeness(injections, population)
    title = f"Tones of {population.level} {np.sqrt(np.prod(population.level_range)):.3g} and more"
    for axes, by, label in (
        (by_drift, "drift_hz_s", "Drift (Hz/s)"),
        (by_frequency, "frequency_mhz", "Frequency (MHz)"),
    ):
        _draw(axes, whole, by, "o", None)
        axes.set_xlabel(label)
        axes.set_title(title, fontsize=10)
    by_frequency.ticklabel_format(axis="x", useOffset=False, style="plain")
    by_frequency.locator_params("x", nbins=4)
    return figure


def _draw(axes: Any, table: pa.Table, by: str, style: str, label: str | None) -> None:
    bins = [row for row in table.to_pylist() if row["by"] == by]
    names = "low", "high", "completeness", "completeness_low", "completeness_high"
    low, high, share, least, most = (np.array([row[name] for row in bins]) for name in names)
    middle = np.sqrt(low * high) if by == "strength" else (low + high) / 2
    errors = np.maximum([share - least, most - share], 0)
    axes.errorbar(middle, share, errors, fmt=style, markersize=3, capsize=2, linewidth=1, label=label)
    axes.set_ylim(-0.03, 1.03)
    axes.grid(alpha=0.3)
