"""``auto`` for lists."""
