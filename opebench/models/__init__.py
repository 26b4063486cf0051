"""Models fitted to a log: the logging policy, its uncertainty, and the reward."""
