"""Estimators for continuous actions."""
