"""Vowpal Wabbit's logs of contextual bandit decisions, in dsjson and in its text format."""
