"""Alembic revisions, one for each format version after the first."""
