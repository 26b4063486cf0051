"""Each learner's settings on a graph, as ``paper_figs/mgpolicy-tuning.toml`` chose them."""

TUNED: dict[str, dict[str, float]] = {}
