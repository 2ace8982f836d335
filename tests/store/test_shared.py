"""`publish`, to SQLite and to a real PostgreSQL server."""

import json
import shutil
import sys
from dataclasses import replace

import pytest
from sqlalchemy import Column, NullPool, Text, create_engine, inspect
from typer.testing import CliRunner

from bonsai_eval.cli.main import app
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.store import migrations, shared, tables
from bonsai_eval.store.connection import SCHEMA_VERSION
from bonsai_eval.store.store import Store
from tests.support.postgres import PASSWORD, postgres_server
from tests.support.project import REPOSITORY, Project, call, script, task

PRIVATE = "kept-private"


@pytest.fixture(scope="module")
def new_postgres():
    with postgres_server() as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.full)])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/new folder/history.db"
    return request.getfixturevalue("new_postgres")()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    text = f"{PRIVATE} \0"
    mock = script(call("write", path=f"{PRIVATE}.txt", content=f"{text} \ud800"), final_response=text)
    tasks = task("a"), task("b", prompt=text, mock=mock)
    return Project(tmp_path_factory.mktemp("shared")).run(*tasks, flags=["--label", "who=\udcff"])


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "out" / finished.folder.name)


def bonsai(*words):
    return json.loads(
        CliRunner().invoke(app, ["eval", *map(str, words), "--json"], catch_exceptions=False).stdout
    )


def publish(run, url, *flags):
    return bonsai("publish", run, "--to", url, *flags)["runs"][0]["outcome"]


def engine(url):
    return create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)


def sql(url, statement):
    with engine(url).begin() as connection:
        result = connection.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


def everything(url):
    return {name: sql(url, f"SELECT * FROM {name}") for name in inspect(engine(url)).get_table_names()}


def test_by_default_figures_go_and_nothing_that_quotes_the_agent(finished, run, url):
    assert publish(run, url) == "published"
    before = everything(url)
    assert PRIVATE not in str(before) and PASSWORD not in str(before)
    figures = "SELECT task_id, outcome, prompt_tokens, mean_score FROM trials ORDER BY position"
    assert sql(url, figures) == finished.query(figures)
    ((causes,),) = sql(url, "SELECT CAST(causes AS TEXT) FROM published_runs")
    assert json.loads(causes) == finished.report["causes"] != []
    assert (publish(run, url), everything(url)) == ("unchanged", before)
    assert bonsai("history", "--from", url) == bonsai("history", "--out", run.parent)


def test_with_transcripts_every_row_and_column_goes(finished, run, url):
    assert [publish(run, url), publish(run, url, "--transcripts")] == ["published", "updated"]
    found = everything(url)
    for name, table in tables.metadata.tables.items():
        assert [each["name"] for each in inspect(engine(url)).get_columns(name)] == [
            "run_key",
            *table.c.keys(),
        ]
        assert len(found[name]) == len(finished.query(f"SELECT * FROM {name}"))
    assert (f"{PRIVATE} \\x00",) in sql(url, "SELECT text FROM messages")
    assert [publish(run, url), publish(run, url, "--transcripts")] == ["unchanged"] * 2
    assert everything(url) == found


def test_a_run_that_went_on_replaces_its_earlier_state_and_not_the_reverse(run, url, tmp_path):
    earlier = shutil.copytree(run, tmp_path / "earlier")
    (earlier / "report.json").unlink()
    for statement in ("DELETE FROM endings", "DELETE FROM trials WHERE task_id = 'b'"):
        sql(f"sqlite:///{earlier}/storage/bonsai.db", statement)
    assert publish(earlier, url) == "published"
    (row,) = bonsai("history", "--from", url)["runs"]
    assert (row["ended"], row["missing"], row["score_percent"], row["total_tokens"]) == (False, 1, None, None)
    assert [publish(run, url), publish(earlier, url)] == ["updated", "superseded"]
    assert [row["score_percent"] for row in bonsai("history", "--from", url)["runs"]] == [50]


def test_an_update_neither_loses_transcripts_nor_sends_new_ones(finished, run, url, tmp_path):
    """At first `a` is inconclusive. A resume replaces it, and a second resume changes no trial."""
    earlier = shutil.copytree(run, tmp_path / "earlier")
    for statement in (
        "UPDATE trials SET outcome = 'inconclusive' WHERE task_id = 'a'",
        "UPDATE trial_records SET entry = json_set(entry, '$.cause', 'outage', '$.signs', json('{}'))",
    ):
        sql(f"sqlite:///{earlier}/storage/bonsai.db", statement)
    publish(earlier, url, "--transcripts")
    sent = everything(url)
    for _ in range(2):
        assert publish(run, url) == "updated"
        found = everything(url)
        for name in ("messages", "run_records"):
            assert found[name] == sent[name] != []
        assert found["tool_calls"] == [row for row in sent["tool_calls"] if row[1] == "b"] != []
        assert sql(url, "SELECT position FROM trial_records") == [(1,)]
        quoting = "SELECT trial_id, outcome, reasons IS NOT NULL FROM trials ORDER BY position"
        assert sql(url, quoting) == [("a", "passed", False), ("b", "failed", True)]
        assert len(found["usage_turns"]) == len(sent["usage_turns"])
        sql(f"sqlite:///{run}/storage/bonsai.db", "UPDATE runs SET duration_ms = duration_ms + 1")
    assert publish(run, url, "--transcripts") == "updated"
    assert len(everything(url)["trial_records"]) == 2


@pytest.mark.full
def test_a_cause_quotes_no_output_unless_transcripts_go(project, url):
    project.write("fixture/notes.txt", PRIVATE)
    reads = {"type": "test-pass", "command": """python3 -c 'int(open("notes.txt").read())'"""}
    crashes = {"c": {"command": ["sh", "-c", "cat notes.txt >&2; exit 3"]}}
    run = project.run(task("a", graders=[reads]), task("b", agent="c"), agents=crashes)
    assert [PRIVATE in each["cause"] for each in run.report["causes"]] == [True, True]
    publish(run.folder, url)
    assert PRIVATE not in str(everything(url)) and "test-pass: ValueError" in str(everything(url))
    publish(run.folder, url, "--transcripts")
    assert str(everything(url)["published_runs"]).count(PRIVATE) == 2


def test_a_failure_midway_leaves_nothing(run, url, monkeypatch):
    def copy(source, target, table, *rest):
        real(source, target, table, *rest)
        if table.name == "grader_results":
            target.exec_driver_sql("SELECT * FROM nowhere")

    real = shared._copy
    for is_update in (False, True):
        before = everything(url) if is_update else {}
        with monkeypatch.context() as patch, pytest.raises(BonsaiError, match="nowhere"):
            patch.setattr(shared, "_copy", copy)
            publish(run, url, "--transcripts")
        assert everything(url) == before
        publish(run, url)


@pytest.mark.full
def test_ten_jobs_publish_at_once_to_an_empty_database(project, run, url, tmp_path):
    """Eight runs that began in the same millisecond, two of which are published twice."""
    copies = [shutil.copytree(run, tmp_path / f"job{number}") for number in range(8)]
    for copy in copies:
        with Store.open(copy, writable=True) as store:
            store.update_info(replace(store.info, nonce=copy.name))
    env = {"BONSAI_HISTORY_URL": url}
    jobs = [project.start("eval", "publish", copy, "--json", env=env) for copy in (*copies, *copies[:2])]
    outcomes = sorted(project.finish(job).report["runs"][0]["outcome"] for job in jobs)
    assert outcomes == ["published"] * 8 + ["unchanged"] * 2
    assert sql(url, "SELECT count(*), count(DISTINCT run_key) FROM trials") == [(16, 8)]
    assert (
        len(project.bonsai("eval", "history", "--from", "env:URL", "--json", env={"URL": url}).report["runs"])
        == 8
    )


def test_a_newer_or_foreign_database_is_refused_and_unchanged(run, url):
    publish(run, url)
    for change, cause in (
        ("UPDATE bonsai_schema SET version = version + 1", "upgrade bonsai-eval"),
        ("DROP TABLE bonsai_schema", "did not make"),
    ):
        sql(url, change)
        before = everything(url)
        for words in (("publish", run, "--transcripts", "--to"), ("history", "--from")):
            with pytest.raises(BonsaiError, match=cause):
                bonsai(*words, url)
        assert everything(url) == before


def test_a_later_revision_upgrades_the_database(run, url, monkeypatch):
    from alembic import op

    class Revision:
        class module:
            def upgrade():
                op.add_column("trials", Column("added", Text))
                op.create_table("notes", Column("trial_id", Text, primary_key=True), sqlite_with_rowid=False)

    publish(run, url)
    monkeypatch.setattr(shared, "SCHEMA_VERSION", SCHEMA_VERSION + 1)
    monkeypatch.setattr(migrations, "_after", {SCHEMA_VERSION: [Revision]}.get)
    publish(run, url)
    assert sql(url, "SELECT version FROM bonsai_schema") == [(SCHEMA_VERSION + 1,)]
    assert sql(url, "SELECT added FROM trials") == [(None,), (None,)]
    assert inspect(engine(url)).get_pk_constraint("notes")["constrained_columns"] == ["run_key", "trial_id"]


def test_a_released_store_is_published_with_its_gate_and_unchanged(url, tmp_path):
    (run,) = shutil.copytree(REPOSITORY / "tests/released/gate/runs", tmp_path / "runs").iterdir()
    before = (run / "storage/bonsai.db").read_bytes()
    publish(run, url, "--transcripts")
    history = bonsai("history", "--from", url)
    assert history == bonsai("history", "--out", run.parent)
    assert [(row["commit"], row["score_percent"], row["gate_passed"]) for row in history["runs"]] == [
        (None, 50, False)
    ]
    assert (run / "storage/bonsai.db").read_bytes() == before


@pytest.mark.full
def test_latest_is_every_run_of_the_command(project):
    project.suite(task(fixture=None), file="suites/a.toml", id="a")
    project.suite(task(fixture=None), file="suites/b.toml", id="b")
    project.bonsai("eval", "--suite", "suites", "--label", "k=v")
    project.bonsai("eval", "publish", "latest", "--to", "sqlite:///h.db")
    runs = project.bonsai("eval", "history", "--from", "sqlite:///h.db", "--json").report["runs"]
    assert [(run["suite"], run["labels"]) for run in runs] == [("a", {"k": "v"}), ("b", {"k": "v"})]


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://me:hunter2@/db?host=SOCKET",
        "postgresql://me@/db?host=SOCKET&password=hunter2",
        "postgresql://me@/db?host=SOCKET&password=a&hunter2=b",
        "postgresql://me@/db?host=SOCKET&sslmode=require;password=hunter2",
        "postgresql://me@/db password=hunter2?host=SOCKET",
        "postgresql://me:a@hunter2@/db",
        "postgresql://localhost:1/db?password=a@hunter2",
        "postgresql://me:hunter2/db",
        "postgresql:/me:hunter2@localhost/db",
        "host=localhost password=hunter2",
        "mysql://me:hunter2@localhost/db",
        "sqlite://me:hunter2@/h.db",
        "sqlite:///h.db?password=hunter2",
    ],
)
def test_no_error_shows_the_password(run, tmp_path, given):
    with pytest.raises(BonsaiError, match=r"database|URL") as raised:
        publish(run, given.replace("SOCKET", str(tmp_path)))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "words",
    [
        "publish latest URL --to sqlite:///h",
        "publish URL --to URL",
        "history URL",
        "history --from=URL --from x",
    ],
)
def test_nor_does_a_misplaced_url(words):
    result = CliRunner().invoke(app, ["eval", *words.replace("URL", "postgresql://me:hunter2@/db").split()])
    assert result.exit_code and "hunter2" not in f"{result.output} {result.exception}"


@pytest.mark.full
def test_a_wrong_password_is_named_as_the_cause(run, new_postgres):
    with pytest.raises(BonsaiError, match="password authentication failed") as raised:
        publish(run, new_postgres().replace(PASSWORD, "hunter2"))
    assert "hunter2" not in str(raised.value)


@pytest.mark.full
def test_a_user_without_rights_is_told_which_it_needs(run, new_postgres):
    url = new_postgres()
    sql(url, f"CREATE USER guest PASSWORD '{PASSWORD}'")
    sql(url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    guest = url.replace("//evals:", "//guest:")
    with pytest.raises(BonsaiError, match="schema public; grant the user the right to create tables"):
        publish(run, guest)
    publish(run, url)
    with pytest.raises(BonsaiError, match="grant the user the right to read"):
        bonsai("history", "--from", guest)


def test_what_is_missing_is_named(run, tmp_path, monkeypatch):
    with pytest.raises(BonsaiError, match="there is no database"):
        bonsai("history", "--from", f"sqlite:///{tmp_path}/h.db")
    with pytest.raises(BonsaiError, match="did not make"):
        publish(run, f"sqlite:///{run}/storage/bonsai.db")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(BonsaiError, match="`postgres` extra"):
        publish(run, f"postgresql:///db?host={tmp_path}")
