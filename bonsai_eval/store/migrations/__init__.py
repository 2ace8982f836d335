"""Upgrading an older store with Alembic. `Store` imports this only when it must write to one.

Each revision in versions/ is named after the format version that it produces, and Alembic's base is
version 1. SQLite's `user_version` says where a store is, so it needs no `alembic_version` table.
"""

from pathlib import Path

from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy import Connection


def upgrade(connection: Connection, version: int) -> None:
    """Apply each revision after `version`. The caller's transaction makes it all or nothing."""
    revisions = ScriptDirectory(Path(__file__).parent)
    newest_first = revisions.iterate_revisions("head", "base" if version == 1 else str(version))
    with Operations.context(MigrationContext.configure(connection)):
        for revision in reversed(list(newest_first)):
            revision.module.upgrade()
            connection.exec_driver_sql(f"PRAGMA user_version = {int(revision.revision)}")
