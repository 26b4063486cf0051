"""Each learner's settings on a graph: the median choices in ``paper_figs/mgpolicy-tuning*``."""

# ruff: noqa: C408

TUNED: dict[str, dict[str, float]] = {
    "mgpolicy": dict(lr=0.19, decay=12, share=0.01, discount=0.995, cap=2, centre=0.5),
    "mgpolicy-no-mg": dict(lr=0.3, decay=21, share=0.01, discount=0.995, cap=2, centre=1),
    "mgpolicy-no-att": dict(lr=0.12, decay=6.9, share=0.03, discount=0.995, cap=2, centre=1),
    "mgpolicy-ce": dict(lr=0.3, decay=21, share=0.01, discount=0.995),
    "hgt": dict(lr=0.19, decay=110),
    "han": dict(lr=0.19, decay=12),
    "mcrec": dict(lr=0.3, decay=21),
    "bandit-mle": dict(lr=0.075, decay=21),
    "banditnet": dict(lr=0.019, decay=36, b=3),  # b's place in its grid: the log's mean reward
    "poem": dict(lr=0.019, decay=63, kappa=1, cap=20),
    "hucb": dict(alpha=0.3, lam=30, eta=1),
    "kgqr": dict(lr=0.19, decay=12, discount=0.05),
    "mgpolicy-bips": dict(lr=0.12, decay=6.9, share=0.1, discount=0.995, centre=1),
    "mgpolicy-uips": dict(lr=0.075, decay=21, share=0.03, discount=0.995, centre=0.5)
    | dict(lam=5, gamma=1, eta1=0.5, eta2=100),
}
