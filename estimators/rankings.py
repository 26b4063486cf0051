"""Estimators for ranked lists."""
