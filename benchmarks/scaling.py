"""How the time of ``run`` grows with rows, and falls with workers."""

from measure import opebench, table

JOB = "run --scenario synthetic --set tau=1 --set actions=100 --estimators uips,bips,dr"


def seconds(rows: int, trials: int, more: str) -> float:
    # As many contexts as rows, so that a longer log gains nothing from repeats.
    return opebench(f"{JOB} --set n={rows} --set contexts={rows} --trials {trials} {more}").seconds


def main() -> None:
    start_up = seconds(100, 1, "--jobs 1")
    short, long = (seconds(rows, 2, "--jobs 1") - start_up for rows in (100_000, 1_000_000))
    one, two, dask = (
        seconds(100_000, 140, more) for more in ("--jobs 1", "--jobs 2", "--jobs 2 --backend dask")
    )
    table(
        ["comparison", "seconds", "ratio"],
        [
            [name, f"{first:.1f} and {second:.1f}", f"{first / second:.2f}"]
            for name, first, second in [
                ("1,000,000 rows and 100,000, start-up aside", long, short),
                ("one worker and two", one, two),
                ("one worker and two of Dask's", one, dask),
            ]
        ],
    )
