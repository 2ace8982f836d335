"""The base model and the value types of everything that users write in TOML."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WrapValidator


class Mistake(NamedTuple):
    """A broken rule. `key` leads from the table that found it to the value at fault."""

    key: tuple[str | int, ...]
    cause: str
    fix: str = ""


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    def mistakes(self, folder: Path) -> Iterable[Mistake]:
        """Check the rules that span keys or look at files; `folder` holds the document.

        The loader calls this on every table, so that all mistakes are reported at once.
        """
        return ()


def no_items() -> list[Any]:
    """A key's `default_factory`. With `list`, pydantic parses its signature for each key: 10 ms a command."""
    return []


def _non_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


@lru_cache(maxsize=4096)
def safe_path(text: str) -> str:
    path = PurePosixPath(_non_blank(text))
    if path.is_absolute() or ".." in path.parts or "\0" in text:
        raise ValueError("must be a relative path without `..`")
    return str(path)


def _secret_names(names: list[str]) -> list[str]:
    for number, name in enumerate(names, 1):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):  # It is not quoted, since it may be a value.
            raise ValueError(f"entry {number} must be the name of an environment variable, with no value")
        if name in ("PATH", "HOME", "TMPDIR", "PWD", "USER"):
            raise ValueError(f"`{name}` is the sandbox's own")
    return sorted(set(names))


SecretNames = Annotated[list[str], AfterValidator(_secret_names)]
NonBlank = Annotated[str, AfterValidator(_non_blank)]
NonEmpty = Annotated[str, Field(min_length=1)]
SafePath = Annotated[str, AfterValidator(safe_path)]
# TOML's integers, and SQLite's, have 64 bits.
Count = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[int, Field(gt=0, lt=2**63)]
Percent = Annotated[int, Field(ge=0, le=100)]


def _rev(text: str) -> str:
    if not text or text.startswith("-") or " " in text or not text.isprintable():
        raise ValueError("must be a commit's hash, a branch or a tag")
    return text


Rev = Annotated[str, AfterValidator(_rev)]


class Revision(Spec):
    """Files as a commit of the fixture's repository has them."""

    rev: Rev = Field(description="A commit's hash, a branch or a tag.")
    paths: Annotated[list[SafePath], Field(min_length=1)] = Field(
        default_factory=lambda: ["."], description="Files and folders, by their paths in the worktree."
    )


def text_or_table(check_text: Callable[[str], str]) -> WrapValidator:
    """Validates a key that has both forms, so that a mistake is reported once and not for each form."""

    def validate(value: Any, as_table: Callable[[Any], Any]) -> Any:
        if isinstance(value, dict | Spec):
            return as_table(value)
        if not isinstance(value, str):
            raise ValueError("must be a string or a table")
        return check_text(value)

    return WrapValidator(validate)


PathOrRevision = Annotated[str | Revision, text_or_table(safe_path)]
