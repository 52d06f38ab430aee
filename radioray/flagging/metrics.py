"""Scores of a flagger against true masks, pooled over all pixels of any number of spectrograms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Scores are binned by their float16 value, whose bit patterns rise with it from 0 to 1.
_N_BINS = int(np.float16(1).view(np.uint16)) + 1
_N_KIND_SETS = 256


@dataclass(frozen=True, eq=False)
class Tally:
    """Pixel counts from which every metric follows. Tallies add, and `sum` takes a list of them."""

    by_score: np.ndarray  # [truth, score bin]
    by_kinds: np.ndarray  # [set of kinds, flagged]

    @classmethod
    def of(cls, scores: np.ndarray, kinds: np.ndarray, threshold: float = 0.5) -> "Tally":
        """Count `scores` from 0 to 1, or a mask. `kinds` is the true mask, or has a bit for each kind."""
        scores, kinds = np.ravel(scores), np.ravel(kinds).astype(np.intp)
        bins = np.abs(np.clip(scores, 0, 1)).astype(np.float16).view(np.uint16)
        by_score = np.bincount(bins + _N_BINS * (kinds > 0), minlength=2 * _N_BINS)
        by_kinds = np.bincount(2 * kinds + (scores > threshold), minlength=2 * _N_KIND_SETS)
        return cls(by_score.reshape(2, -1), by_kinds.reshape(-1, 2))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.by_score + other.by_score, self.by_kinds + other.by_kinds)

    def __radd__(self, zero: int) -> "Tally":
        return self

    @property
    def accuracy(self) -> float:
        return _share(self.by_kinds[0, 0] + self.by_kinds[1:, 1].sum(), self.by_kinds.sum())

    @property
    def precision(self) -> float:
        return _share(self.by_kinds[1:, 1].sum(), self.by_kinds[:, 1].sum())

    @property
    def recall(self) -> float:
        return _share(self.by_kinds[1:, 1].sum(), self.by_kinds[1:].sum())

    @property
    def f1(self) -> float:
        return _share(2 * self.by_kinds[1:, 1].sum(), self.by_kinds[:, 1].sum() + self.by_kinds[1:].sum())

    @property
    def false_flag_rate(self) -> float:
        return _share(self.by_kinds[0, 1], self.by_kinds[0].sum())

    @property
    def auroc(self) -> float:
        clean, hit = self.by_score.astype(float)
        return _share(np.sum(hit * (np.cumsum(clean) - clean / 2)), clean.sum() * hit.sum())

    @property
    def auprc(self) -> float:
        """Return the precision at each threshold, averaged with the recall gained there as its weight."""
        clean, hit = self.by_score[:, ::-1]
        precisions = np.cumsum(hit) / np.maximum(np.cumsum(clean + hit), 1)
        return _share(np.sum(hit * precisions), hit.sum())

    def recall_by_kind(self, names: Sequence[str]) -> dict[str, float]:
        sets = np.arange(_N_KIND_SETS)
        counts = (self.by_kinds[sets >> bit & 1 == 1].sum(axis=0) for bit in range(len(names)))
        return {name: _share(count[1], count.sum()) for name, count in zip(names, counts, strict=True)}

    def summary(self) -> dict[str, float]:
        names = ("accuracy", "auroc", "auprc", "f1", "precision", "recall", "false_flag_rate")
        return {name: getattr(self, name) for name in names}


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
