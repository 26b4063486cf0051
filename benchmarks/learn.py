"""The time of the poster's whole Coat table. ``learn_suite`` sets the learners beside obp's."""

from measure import opebench, table

POSTER = (
    "ce,bips-cap,minvar,stablevar,shrinkage,snips,banditnet,poem,poxm,adaptive,approx-knn,"
    "ips-c-ts,uips-p,uips-o,uips"
)


def main() -> None:
    command = f"learn --scenario coat --learners {POSTER} --trials 10 --set overlap=keep --jobs 2"
    usage = opebench(command)
    row = [
        "Coat: 15 learners, 10 trials, 2 workers",
        f"{usage.seconds:.0f}",
        f"{usage.megabytes:.0f}",
    ]
    table(["run", "seconds", "MB"], [row])
