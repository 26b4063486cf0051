"""Learning on generated files of KuaiRec's layout and full size. They take 1.2 GB of disk."""

import sys
import tempfile
from pathlib import Path

from measure import python, table

TESTS = Path(__file__).resolve().parents[1] / "tests"
BIG, SMALL = (7176, 10_728, 12_530_806), (1411, 3327, 4_676_570)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        python(__file__, folder)
        command = "learn --scenario kuairec --trials 1"
        command += " --learners random,popularity,ce,uips,blend:average=6"
        command += " --set budget=1 --set rounds=3 --jobs 1 --format markdown --data-dir"
        usage = python("-m", "opebench", *command.split(), folder, one_thread=True)
    print(usage.output)
    table(
        ["seconds", "CPU s", "MB"],
        [[round(x) for x in (usage.seconds, usage.cpu, usage.megabytes)]],
    )


if __name__ == "__main__":  # in a process of its own, whose memory does not count
    sys.path.append(str(TESTS))
    from learning_data import write_kuairec

    write_kuairec(Path(sys.argv[1]), BIG, SMALL)
