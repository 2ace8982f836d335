"""Upgrading an older store with Alembic. `Store` imports this only when it must write to one.

Each revision in versions/ is named after the format version that it produces, and Alembic's base is
version 1. SQLite's `user_version` says where a store is, so it needs no `alembic_version` table.
Shared databases began at version 3, so each later revision must work on PostgreSQL too.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import Script, ScriptDirectory
from sqlalchemy import Connection, MetaData, Table


def upgrade(connection: Connection, version: int) -> None:
    """Apply each revision after `version`. The caller's transaction makes it all or nothing."""
    with Operations.context(MigrationContext.configure(connection)):
        for revision in _after(version):
            revision.module.upgrade()
            connection.exec_driver_sql(f"PRAGMA user_version = {int(revision.revision)}")


def upgrade_shared(connection: Connection, version: int, as_shared: Callable[[Table], Table]) -> None:
    """Likewise for a shared database, in which a new table takes the form that `as_shared` gives it."""

    def create_table(name: str, *columns: Any, **_: Any) -> None:
        as_shared(Table(name, MetaData(), *columns)).create(connection)

    with Operations.context(MigrationContext.configure(connection)) as operations:
        operations.create_table = create_table  # type: ignore[method-assign,assignment]
        for revision in _after(version):
            revision.module.upgrade()


def _after(version: int) -> list[Script]:
    revisions = ScriptDirectory(Path(__file__).parent)
    return list(revisions.iterate_revisions("head", "base" if version == 1 else str(version)))[::-1]
