"""Scenarios of ranked lists."""
