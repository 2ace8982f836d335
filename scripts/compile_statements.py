"""Generates bonsai_eval/store/compiled.py from tables.py and statements.py. Run it after changing either."""

from pathlib import Path

from sqlalchemy import create_mock_engine
from sqlalchemy.dialects import sqlite

from bonsai_eval.store import statements, tables

TARGET = Path(tables.__file__).with_name("compiled.py")
HEADER = '''\
"""tables.py and statements.py as SQLite's SQL. Do not edit: scripts/compile_statements.py generates it."""
# ruff: noqa: E501
# fmt: off
'''


class InlineConstants(sqlite.dialect.statement_compiler):
    """Writes constants into the SQL, so that only the caller's parameters are left to bind."""

    def visit_bindparam(self, bindparam, **options):
        return super().visit_bindparam(bindparam, **{**options, "literal_binds": not bindparam.required})


def sql(statement, paramstyle="named"):
    return " ".join(str(InlineConstants(sqlite.dialect(paramstyle=paramstyle), statement)).split())


def schema():
    """The CREATE statement of each table and view, by its name."""
    emitted = []
    engine = create_mock_engine("sqlite://", lambda ddl, *_, **__: emitted.append(ddl))
    tables.metadata.create_all(engine, checkfirst=False)
    words = (str(ddl.compile(dialect=engine.dialect)).split() for ddl in emitted)
    return {statement[2]: " ".join(statement) for statement in words}


def literal(value):
    if isinstance(value, dict):
        return "{\n" + "".join(f"    {name!r}: {text!r},\n" for name, text in value.items()) + "}"
    if isinstance(value, list):
        return "[\n" + "".join(f"    {sql(statement)!r},\n" for statement in value) + "]"
    return repr(sql(value))


def source():
    named = {name: value for name, value in vars(statements).items() if name.isupper() and name[0] != "_"}
    named["INSERT"] = {table: sql(insert, "qmark") for table, insert in statements.INSERT.items()}
    constants = {"CREATE": schema(), **named}
    return HEADER + "".join(f"\n{name} = {literal(value)}\n" for name, value in constants.items())


if __name__ == "__main__":
    TARGET.write_text(source())
