"""The `json` grader, which checks the final reply or a file against a schema and expected values."""

import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from bonsai_eval.core.spec import Mistake, SafePath
from bonsai_eval.core.trial import Mismatch
from bonsai_eval.graders.base import Evidence, EvidencePart, Grader, Verdict
from bonsai_eval.graders.details import mismatch, named, quoted, unequal
from bonsai_eval.workspace.files import OutsideWorktree, TooLarge

with warnings.catch_warnings(action="ignore"):  # `schema` hides a method that pydantic has deprecated.

    class Json(Grader):
        checks = "JSON in the final reply or a file"

        type: Literal["json"] = Field(
            description="Checks that the final reply, or a file, is JSON. Of a reply with one Markdown code "
            "block, that block is checked. A repeated key, NaN, or nesting deeper than 64 levels fails."
        )
        path: SafePath | None = Field(
            default=None, description="A file of the final worktree, to check in place of the reply."
        )
        schema: SafePath | None = Field(  # type: ignore[assignment]
            default=None,
            description="A JSON Schema file, relative to the suite file, that the value must meet. It is "
            "draft 2020-12 unless `$schema` says otherwise, and a `$ref` must point inside the file. The "
            "formats `date`, `date-time`, `email`, `ipv4`, `ipv6` and `uuid` are checked.",
        )
        equals: dict[str, Any] = Field(
            default_factory=dict,
            description='Expected values by JSON Pointer, as in `{ "/items/0/n" = 2 }`. `""` is the whole '
            'value. 1 equals 1.0, but neither true nor "1".',
        )

        @property
        def reads(self) -> frozenset[EvidencePart]:  # type: ignore[override]
            return frozenset({"worktree" if self.path else "reply"})

        def mistakes(self, folder: Path) -> Iterator[Mistake]:
            for pointer, value in self.equals.items():
                if not re.fullmatch(r"(/([^~/]|~[01])*)*", pointer):
                    fix = 'write one such as "/items/0/name", or "" for the whole value'
                    yield Mistake(("equals", pointer), "must be a JSON Pointer", fix)
                try:
                    json.dumps(value, allow_nan=False)
                except (TypeError, ValueError):
                    yield Mistake(
                        ("equals", pointer), "holds a date, nan or inf, which JSON lacks", "quote it"
                    )
            if isinstance(self.schema, str):
                from bonsai_eval.graders.json_schema import validator_in

                try:
                    validator_in(folder / self.schema)
                except ValueError as error:
                    yield Mistake(("schema",), f"`{self.schema}` {error.args[0]}", error.args[1])

        def files(self, folder: Path) -> list[Path]:
            return [folder / self.schema] if self.schema else []

        def subjects(self) -> list[str]:
            return [self.path] if self.path else []

        def required_files(self) -> list[str]:
            return self.subjects()

        def grade(self, evidence: Evidence) -> Verdict:
            from bonsai_eval.documents.json_text import MAX_BYTES, parse, unfenced

            subject, text = self.path or "the reply", ""
            try:
                if self.path:
                    text = evidence.workspace.files.read(self.path, MAX_BYTES).decode("utf-8-sig")
                else:
                    text = unfenced(evidence.reply)
                value = parse(text)
            except OutsideWorktree:
                return Verdict("failed", f"{subject} leads through a link that leaves the worktree")
            except TooLarge:
                return Verdict("failed", f"{subject} is over the limit of {MAX_BYTES >> 20} MiB")
            except OSError as error:
                return Verdict.failed(mismatch(f"{subject} to be a JSON file", str(error.strerror)))
            except ValueError as error:
                return Verdict.failed(mismatch(f"{subject} to be JSON", f"{error}, in {quoted(text)}"))
            failures = list(self._unequal(subject, value))
            if self.schema:
                from bonsai_eval.graders.json_schema import schema_failures, validator_in

                validator = validator_in(evidence.folder / self.schema)
                failures[:0] = schema_failures(validator, subject, value)
            return Verdict.of(failures, f"{subject} is as expected")

        def _unequal(self, subject: str, whole: Any) -> Iterator[Mismatch]:
            from bonsai_eval.documents.json_text import comparable, write

            for pointer, expected in self.equals.items():
                value, place = whole, f"`{pointer}` of {subject}" if pointer else subject
                for step in pointer.split("/")[1:]:
                    step = step.replace("~1", "/").replace("~0", "~")
                    items = {str(at): each for at, each in enumerate(value)} if type(value) is list else value
                    if not isinstance(items, dict) or step not in items:
                        found = f"the keys {named(value)}" if type(value) is dict else quoted(write(value))
                        yield mismatch(f"{subject} to have `{pointer}`", f"no `{step}` in {found}")
                        break
                    value = items[step]
                else:
                    if comparable(value) != comparable(expected):
                        yield unequal(f"{place} differs", expected, value, write)
