"""Readers of users' logs and targets: tables, Open Bandit, Vowpal Wabbit and obp."""
