"""Weighing the members of a blend by held-out photos."""

import numpy as np

# The loss is (1 - p ** q) / q of the right label's probability p (Zhang & Sabuncu 2018), with this q.
# At 0 that is the likelihood, where one confident mistake outweighs many right answers. It would prefer
# a timid member to a more accurate one.
TOLERANCE = 0.5
# In photos' worth of loss: what draws the factors' logarithms together, and what keeps their sum finite.
PULL_TOGETHER = 0.05
PULL_DOWN = 0.02
# At the start, the best path leads an average one by this many nats.
STARTING_LEAD = 8.0


def fit_factors(tables: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Finds the factors on `(members, paths, n)` scores whose sum best picks the `allowed` paths.

    In each member's table a photo's best path scores 0, and the average is -1.
    """
    from scipy.optimize import minimize  # Slow to import.
    from scipy.special import softmax

    count = allowed.shape[1]
    flat_tables = tables.reshape(len(tables), -1)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        factors, spread = np.exp(logs), logs - logs.mean()
        totals = (factors.astype(np.float32) @ flat_tables).reshape(allowed.shape)
        probabilities = softmax(totals, axis=0)
        right = np.sum(probabilities * allowed, axis=0, dtype=float) + 1e-30
        loss = np.sum(1 - right**TOLERANCE) / TOLERANCE
        by_total = (probabilities - probabilities * allowed / right) * right**TOLERANCE
        slope = flat_tables @ by_total.astype(np.float32).ravel()
        loss += PULL_TOGETHER * spread @ spread + PULL_DOWN * factors.sum()
        slope = (slope + PULL_DOWN) * factors + 2 * PULL_TOGETHER * spread
        return loss / count, slope / count

    start = np.full(len(tables), np.log(STARTING_LEAD / len(tables)))
    bounds = list(zip(start - 8, start + 8, strict=True))
    return np.exp(minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-5}).x)
