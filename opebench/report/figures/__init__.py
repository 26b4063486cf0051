"""Figures: charts that take any table, and the choice of charts for each kind of result."""

from opebench.report.figures.charts import Reference, cdf, dots, lines, scatter

__all__ = ["Reference", "cdf", "dots", "lines", "scatter"]
