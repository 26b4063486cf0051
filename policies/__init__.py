"""Policies: rules that give each action a probability in each context."""
