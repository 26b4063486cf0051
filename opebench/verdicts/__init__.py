"""From a user's log to a verdict: checks that the log is sound, and the decision itself."""
