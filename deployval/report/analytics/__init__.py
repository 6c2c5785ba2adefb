"""Where a model fails: errors by kind, by class and by image."""

from deployval.report.analytics.accumulators import (
    ConfusionMatrix,
    PRCurveMetrics,
    WorstPredictions,
)

__all__ = ["ConfusionMatrix", "PRCurveMetrics", "WorstPredictions"]
