"""The audit of logs of several logging policies."""
