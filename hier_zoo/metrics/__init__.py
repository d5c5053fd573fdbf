"""Scoring any classifier's answers against a taxonomy. Nothing here needs Keras."""

from hier_zoo.metrics.scoring import (
    calibration_error,
    class_paths,
    correctness_by_depth,
    judge_answers,
    mean_average_precision,
    per_class,
    reliability,
    score,
)

__all__ = [
    "calibration_error",
    "class_paths",
    "correctness_by_depth",
    "judge_answers",
    "mean_average_precision",
    "per_class",
    "reliability",
    "score",
]
