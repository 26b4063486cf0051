"""The audit of continuous actions."""
