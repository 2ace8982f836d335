"""Add scores, tags and simulated users. Older rows get the values that follow exactly from what they hold."""

from alembic import op
from sqlalchemy import Column, Double, Text

from bonsai_eval.store.connection import DERIVED

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("grader_results", Column("score", Double))
    op.add_column("grader_results", Column("weight", Double))
    op.add_column("trials", Column("mean_score", Double))
    op.add_column("trials", Column("tags", Text))
    op.add_column("trials", Column("simulated_user", Text))
    for (table, column), value in DERIVED.items():
        op.execute(f"UPDATE {table} SET {column} = {value}")
