"""A PostgreSQL server of the tests' own, on a private socket."""

import os
import pwd
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.programs import unavailable

PASSWORD = "s3cr3t-word"


@contextmanager
def postgres_server():
    """Gives a function that makes an empty database, and returns its URL."""
    import psycopg

    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(initdb or unavailable("PostgreSQL")).resolve().parent
    user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None  # It refuses to run as root.
    numbers = count()
    with TemporaryDirectory() as folder:
        os.chown(folder, user or -1, -1)
        Path(folder, "password").write_text(PASSWORD)
        os.chown(Path(folder, "password"), user or -1, -1)

        def run(program, *words):
            command = [programs / program, "-D", "data", *words]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        def new_database():
            with psycopg.connect(host=folder, user="evals", password=PASSWORD, dbname="postgres") as server:
                server.autocommit = True
                server.execute(f"CREATE DATABASE {(name := f'history{next(numbers)}')}")
            return f"postgresql://evals:{PASSWORD}@/{name}?host={folder}"

        run("initdb", "-U", "evals", "--pwfile=password", "-A", "password", "-E", "UTF8", "--locale=C", "-N")
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-F -k {folder} -c listen_addresses=")
        try:
            yield new_database
        finally:
            run("pg_ctl", "stop", "-w", "-m", "immediate")
