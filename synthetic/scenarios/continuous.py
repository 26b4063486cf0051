"""The scenario of continuous actions."""
