"""Simulations of a user's own log, in which a target's true value is known."""
