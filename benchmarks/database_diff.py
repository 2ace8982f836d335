"""Processor time and peak memory of comparing two large tables. Run: python benchmarks/database_diff.py"""

import multiprocessing
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bonsai_eval.workspace.databases.diff import diff_databases

# The order of the rows, and what is added to each total.
CASES = {"equal": ("ASC", 0), "equal, in reverse order": ("DESC", 0), "every row changed": ("ASC", 1)}


def make(path: Path, rows: int, order: str, offset: int) -> None:
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"""
            PRAGMA synchronous = OFF;
            CREATE TABLE orders (id INT PRIMARY KEY, customer TEXT, total REAL, note TEXT);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
            INSERT INTO orders
                SELECT i, 'customer ' || i, i * 0.5 + {offset}, printf('%040d', i) FROM n ORDER BY i {order};
        """)


def measure(expected: Path, actual: Path) -> str:
    started = time.process_time()
    summary = diff_databases(expected, actual).summary() or "no difference"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return f"{time.process_time() - started:.1f} s, {peak} MiB ({summary})"


def main() -> None:
    fresh_processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as temp, fresh_processes as pool:
        expected, actual = Path(temp, "expected.db"), Path(temp, "actual.db")
        for rows in (100_000, 1_000_000):
            pool.apply(make, (expected, rows, "ASC", 0))
            for name, case in CASES.items():
                pool.apply(make, (actual, rows, *case))
                print(f"{rows:,} rows, {name}: {pool.apply(measure, (expected, actual))}", flush=True)


if __name__ == "__main__":
    main()
