"""``opebench run`` from small to large: wall time, and the peak memory of the largest process."""

from measure import opebench, table

SYNTHETIC = "run --scenario synthetic --set tau=1"
ONE = f"{SYNTHETIC} --trials 1"
POSTER = "ips,bips,minvar,stablevar,shrinkage,uips"

JOBS = {
    "`--help`": "--help",
    "The default table": "run",
    "100,000 rows × 1,000 actions, `uips,bips`": (
        f"{ONE} --estimators uips,bips --set n=100000 --set actions=1000"
    ),
    "1,000,000 rows × 10,000 actions, logged propensities, `ips,snips,dr`": (
        f"{ONE} --estimators ips,snips,dr --set n=1000000 --set actions=10000"
        " --set propensities=logged"
    ),
    "Wiki10's shape: 30,938 actions, 64 features, 11,146 contexts × 100 rows, the poster's table": (
        f"{ONE} --estimators {POSTER} --set n=1114600 --set actions=30938 --set features=64"
        " --set contexts=11146"
    ),
}


def main() -> None:
    measured = ((name, opebench(command)) for name, command in JOBS.items())
    rows = ([name, f"{usage.seconds:.2f}", f"{usage.megabytes:.0f}"] for name, usage in measured)
    table(["job", "seconds", "MB"], rows)
