"""Time `history` on 1,000 runs of 200 trials against 100, from the output folder and from a database."""

import argparse
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from job import Job
from runners import measure

from bonsai_eval.report.history import row_from, stored_head
from bonsai_eval.store.shared import SharedDatabase
from bonsai_eval.store.store import Store

BONSAI = [sys.executable, "-m", "bonsai_eval", "eval"]
TRIALS, SIZES, AT_MOST = 200, (100, 1000), 1.5


def lay_out(folder: Path, urls: dict[int, str], series: int) -> None:
    """Copy one real run many times, each with its own id, and with tasks that now and then fail."""
    Job(TRIALS).lay_out(folder)
    subprocess.run([*BONSAI, "--suite", "suite.toml"], cwd=folder, check=True, capture_output=True)
    (real,), rng = folder.glob("target/eval/*"), random.Random(1)
    for number in range(max(SIZES)):
        run = shutil.copytree(real, folder / str(max(SIZES)) / f"{number + 1}-mock-0")
        model = f"model-{number % series}"
        with closing(sqlite3.connect(run / "storage/bonsai.db")) as file, file:
            file.execute("UPDATE run_records SET info = json_set(info, '$.run_id', ?)", [run.name])
            file.execute("UPDATE trials SET outcome = 'failed' WHERE position = ?", [rng.randrange(TRIALS)])
            file.execute("UPDATE run_records SET info = json_set(info, '$.identity.model', ?)", [model])
        report = run / "report.json"
        report.write_text(report.read_text().replace('"mock-eval-v0"', f'"{model}"', 1))
        if number < min(SIZES):
            shutil.copytree(run, folder / str(min(SIZES)) / run.name)
        with Store.open(run) as store, store.snapshot() as source:
            row = row_from(run.name, stored_head(store))
            for size in (size for size in SIZES if number < size):
                SharedDatabase(urls[size]).publish(source, store.info, row, [], transcripts=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--to", nargs=2, metavar="URL", help="two empty databases; by default SQLite files")
    parser.add_argument("--series", type=int, default=1, help="share the runs among this many models")
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="compare CPU time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        urls = dict(
            zip(SIZES, arguments.to or [f"sqlite:///{name}/{size}.db" for size in SIZES], strict=True)
        )
        lay_out(Path(name), urls, arguments.series)
        rows = {
            "folder": [["--out", f"{name}/{n}"] for n in SIZES],
            "database": [["--from", urls[n]] for n in SIZES],
        }
        for row, sides in rows.items():
            commands = [[*BONSAI, "history", *flags] for flags in sides] * arguments.repeat
            runs = [measure(command, Path(tempfile.mkdtemp(dir=name))) for command in commands]
            seconds = [run.cpu_seconds if arguments.cpu else run.seconds for run in runs]
            few, many = statistics.median(seconds[::2]), statistics.median(seconds[1::2])
            verdict = f"target at most {AT_MOST}x: {'met' if many / few <= AT_MOST else 'MISSED'}"
            print(f"history-{row}: {many / few:.2f}x ({many:.2f} s against {few:.2f} s); {verdict}")


if __name__ == "__main__":
    main()
