"""The models of a log with a row for each candidate."""
