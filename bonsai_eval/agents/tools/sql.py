"""The `sql` tool: one statement on one of the task's databases."""

import posixpath
from itertools import islice

from bonsai_eval.agents.tools.base import Access, Arguments, Failed, Invocation, Output, Refused, Tool
from bonsai_eval.core.events import Effect, Inspected, Mutated
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.text import clip
from bonsai_eval.workspace.databases.sql import only_reads, statements, tokens
from bonsai_eval.workspace.databases.statement import run_statement
from bonsai_eval.workspace.databases.storage import UnusableDatabase, locate
from bonsai_eval.workspace.workspace import AgentWorkspace

MAX_STATEMENT_CHARS = 1_000_000
_TRANSACTION_WORDS = {"begin", "commit", "end", "rollback", "savepoint", "release"}


class SqlArguments(Arguments):
    path: str
    statement: str


class SqlTool(Tool[SqlArguments]):
    name = "sql"
    description = (
        "Run one SQL statement on an SQLite database of this project, and commit it. "
        "`SELECT sql FROM sqlite_master` shows the schema. At most 200 rows come back."
    )
    effect = "workspace-mutation"
    arguments = SqlArguments

    def __init__(self, workspace: AgentWorkspace, autonomy: Autonomy) -> None:
        self._workspace = workspace
        self._autonomy = autonomy

    def effect_of(self, arguments: SqlArguments) -> Effect:
        return "inspection" if only_reads(arguments.statement[:MAX_STATEMENT_CHARS]) else self.effect

    def access(self, arguments: SqlArguments) -> Access:
        path = self._database(arguments.path)
        # Journals come and go beside the database, even for a read in WAL mode.
        return Access("write", posixpath.dirname(path) or ".")

    def run(self, arguments: SqlArguments, invocation: Invocation) -> Output:
        path = self._database(arguments.path)
        statement = _single(arguments.statement)
        read_only = self.effect_of(arguments) == "inspection"
        if self._autonomy == "ask" and not read_only:
            raise Refused("permission denied: autonomy `ask` allows inspection only. Describe the change.")
        try:
            database = locate(self._workspace.files, path)
        except UnusableDatabase as error:
            raise Refused(f"{path} {error.cause}.") from None
        answer = run_statement(database, statement, invocation.cancel, read_only=read_only)
        if answer.status != "succeeded":
            raise (Refused if answer.status == "refused" else Failed)(f"{clip(answer.text, 2000)}.")
        if answer.changed:
            invocation.events.append(Mutated(invocation.number, path))
        if read_only:
            invocation.events.append(Inspected(invocation.number, None, "executed", len(answer.text)))
        return Output(answer.text)

    def _database(self, path: str) -> str:
        name = posixpath.normpath(path)
        if posixpath.isabs(name):
            name = posixpath.relpath(name, self._workspace.sandbox.root)
        if name not in self._workspace.databases:
            known = ", ".join(self._workspace.databases)
            raise Refused(f"{clip(path, 200)} is not a database of this project. Use one of: {known}.")
        return name


def _single(text: str) -> str:
    if len(text) > MAX_STATEMENT_CHARS or "\0" in text:
        raise Refused(
            f"a statement cannot hold a NUL character, or more than {MAX_STATEMENT_CHARS:,} characters."
        )
    found = [statement for _, statement in islice(statements(text), 2)]
    if len(found) != 1:
        raise Refused("send exactly one statement in each call.")
    if tokens(found[0])[0] in _TRANSACTION_WORDS:
        raise Refused("each call is a transaction of its own, so BEGIN, COMMIT and the like are not needed.")
    return found[0]
