"""One line of the doctor's report."""

from typing import Literal

from bonsai_eval.core.immutable import immutable


@immutable
class Finding:
    section: str
    name: str
    status: Literal["ok", "gap", "error"]  # A gap is something that only some runs need.
    detail: str
    fix: str | None = None

    @classmethod
    def of_program(cls, section: str, name: str, path: str | None, fix: str) -> "Finding":
        return cls(section, name, "ok", path) if path else cls(section, name, "gap", "not found", fix)
