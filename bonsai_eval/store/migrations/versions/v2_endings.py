"""Add `endings`, which holds the gate's verdict. Version 1 kept that only in report.json."""

from alembic import op
from sqlalchemy import Boolean, Column, Text

revision = "2"
down_revision = None


def upgrade() -> None:
    op.create_table("endings", Column("gate_passed", Boolean), Column("gate", Text), Column("stopped", Text))
