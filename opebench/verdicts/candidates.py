"""The audit of logs with a row for each candidate."""
