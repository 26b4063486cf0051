"""Readers of users' logs and of public data sets."""
