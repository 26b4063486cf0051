"""Estimators for logs with a row for each candidate."""
