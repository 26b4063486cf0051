"""Whole jobs: their trials, their parallel execution and their stored results."""
