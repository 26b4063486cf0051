"""The audit of ranked lists."""
