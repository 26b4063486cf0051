"""Estimators for logs whose logging policy learned as it went."""
