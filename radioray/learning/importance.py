"""How much each setting of a search matters: functional ANOVA on a random forest (Hutter et al. 2014)."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor

# Points along one setting, and draws of the others to average each over.
GRID_POINTS, DRAWS = 24, 128


def importances(points: np.ndarray, scores: np.ndarray, seed: int = 0) -> np.ndarray:
    """Estimate each setting's share of the variance that settings explain singly; 0 if scores are equal.

    `points` is [trial, setting], each setting scaled so that its range is 0 to 1.
    """
    forest = RandomForestRegressor(64, random_state=seed).fit(points, scores)
    others = np.random.default_rng(seed).random((DRAWS, points.shape[1]))
    variances = np.zeros(points.shape[1])
    for setting in range(points.shape[1]):
        grid = np.tile(others, (GRID_POINTS, 1, 1))
        grid[..., setting] = (np.arange(GRID_POINTS)[:, None] + 0.5) / GRID_POINTS
        predicted = forest.predict(grid.reshape(-1, points.shape[1])).reshape(GRID_POINTS, DRAWS)
        variances[setting] = predicted.mean(axis=1).var()
    return variances / variances.sum() if np.ptp(scores) and variances.any() else np.zeros_like(variances)
