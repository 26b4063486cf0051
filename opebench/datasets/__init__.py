"""Public data sets: their downloads, and readers of their publishers' layouts."""
