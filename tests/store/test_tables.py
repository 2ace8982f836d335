"""The schema, the SQL that is compiled from it, and its migrations."""

import runpy
import subprocess
import sys
from pathlib import Path

from alembic.script import ScriptDirectory
from sqlalchemy import create_mock_engine

from bonsai_eval.store import migrations, tables
from bonsai_eval.store.connection import SCHEMA_VERSION
from tests.support.project import REPOSITORY, task


def test_the_compiled_sql_agrees_with_the_tables_and_statements():
    script = runpy.run_path(str(REPOSITORY / "scripts/compile_statements.py"))
    assert script["TARGET"].read_text() == script["source"](), "run scripts/compile_statements.py"


def test_there_is_one_revision_for_each_version_after_the_first():
    revisions = ScriptDirectory(Path(migrations.__file__).parent).walk_revisions()
    assert [int(each.revision) for each in revisions] == list(range(SCHEMA_VERSION, 1, -1))


def test_postgresql_gets_every_table_with_wide_integers_and_nothing_of_sqlites():
    emitted = []
    engine = create_mock_engine("postgresql://", lambda ddl, *_, **__: emitted.append(ddl))
    tables.metadata.create_all(engine, checkfirst=False)
    sql = "".join(str(ddl.compile(dialect=engine.dialect)) for ddl in emitted)
    assert sql.count("CREATE TABLE") == len(tables.metadata.tables)
    assert [word for word in ("VIEW", "ROWID", "INTEGER", "BLOB") if word in sql] == []


def test_a_gated_mock_run_and_its_reports_do_not_import_sqlalchemy(project):
    first = project.run(task())
    assert project.bonsai("eval", "baseline", first.folder, "--write", "baseline.toml").code == 0
    flags = ["--suite", "suite.toml", "--baseline", "baseline.toml", "--junit", "junit.xml", "--json"]
    command = [sys.executable, "-X", "importtime", "-m", "bonsai_eval", "eval", *flags]
    log = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "sqlite3" in imported and (project.root / "junit.xml").exists()
    assert not imported & {"sqlalchemy", "alembic"}
