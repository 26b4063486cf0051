"""The scenario of several logging policies."""
