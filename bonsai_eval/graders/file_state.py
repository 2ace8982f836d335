"""The `file-state` grader, which checks one file of the final worktree."""

import codecs
import os
from collections.abc import Iterator
from io import BytesIO
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.spec import Mistake, NonEmpty, SafePath, no_items
from bonsai_eval.core.text import contrasted
from bonsai_eval.core.trial import Mismatch
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.details import MAX_COMPARED, lacking, mismatch, quoted, unwanted
from bonsai_eval.workspace.files import Files, OutsideWorktree, TooLarge

MAX_BYTES = 64 * 2**20


class FileState(Grader):
    reads = frozenset({"worktree"})
    checks = "a file in the final worktree"
    compares_bytes = True

    type: Literal["file-state"] = Field(description="Checks one file of the final worktree.")
    path: SafePath = Field(description="The file, relative to the worktree.")
    exists: bool | None = Field(
        default=None, description="Whether it must exist. A check of its content implies true."
    )
    contains: list[NonEmpty] = Field(
        default_factory=no_items, description="Texts that it must contain. A text with LF also matches CRLF."
    )
    not_contains: list[NonEmpty] = Field(
        default_factory=no_items, description="Texts that it must not contain."
    )
    exact_file: SafePath | None = Field(
        default=None, description="A file, relative to the suite file, that it must equal byte for byte."
    )

    @property
    def _checks_content(self) -> bool:
        return bool(self.contains or self.not_contains or self.exact_file)

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        yield from self._contradictions("contains", "not_contains")
        if self.exists is None and not self._checks_content:
            cause = f"`path` alone does not say whether `{self.path}` should exist"
            fix = "add `exists = true` if the agent must leave it there, or `exists = false` if it must not"
            yield Mistake(("path",), cause, fix)
        if self.exists is False and self._checks_content:
            cause = "a file that must not exist has no content to check"
            yield Mistake(("exists",), cause, "remove either `exists` or the content checks")
        if self.exact_file and not os.path.isfile(folder / self.exact_file):
            cause = f"there is no file `{self.exact_file}`"
            yield Mistake(("exact_file",), cause, "give its path from the suite file's folder")
        elif self.exact_file and os.path.getsize(folder / self.exact_file) > MAX_BYTES:
            cause = f"`{self.exact_file}` is over the limit of {MAX_BYTES >> 20} MiB"
            yield Mistake(("exact_file",), cause, "compare a digest in a `test-pass` grader")

    def files(self, folder: Path) -> list[Path]:
        return [folder / self.exact_file] if self.exact_file else []

    def subjects(self) -> list[str]:
        return [self.path]

    def required_files(self) -> list[str]:
        return [] if self.exists is False else [self.path]

    def grade(self, evidence: Evidence) -> Verdict:
        files = evidence.workspace.files
        try:
            if self.exists is False:
                return self._absence(files)
            content = self._content(files) if self._checks_content else None
            if content is None:
                return self._presence(files)
        except OutsideWorktree:
            return Verdict("failed", f"{self.path} leads through a link that leaves the worktree")
        except TooLarge:
            return Verdict("failed", f"{self.path} is over the limit of {MAX_BYTES >> 20} MiB")
        except OSError as error:
            return Verdict("failed", f"{self.path} cannot be read: {error.strerror}")
        failures = [*self._text_failures(content), *self._exact_failures(content, evidence.folder)]
        return Verdict.of(failures, f"{self.path} is as expected")

    def _content(self, files: Files) -> bytes | None:
        """None if no regular file is there. Reading first saves a look at every file that is."""
        try:
            return files.read(self.path, MAX_BYTES)
        except OSError:
            if files.kind(files.resolve(self.path)) == "file":
                raise
            return None

    def _presence(self, files: Files) -> Verdict:
        """The verdict on a path that has no content to check."""
        kind = files.kind(files.resolve(self.path))
        if kind is None:
            return Verdict.failed(mismatch(f"{self.path} to exist", "it does not"))
        if self._checks_content:
            return Verdict.failed(mismatch(f"{self.path} to be a regular file", kind))
        return Verdict("passed", f"{self.path} exists")

    def _absence(self, files: Files) -> Verdict:
        kind = files.kind(self.path)  # A dangling link counts as existing.
        if kind is None:
            return Verdict("passed", f"{self.path} does not exist")
        return Verdict.failed(mismatch(f"{self.path} not to exist", f"it exists ({kind})"))

    def _text_failures(self, content: bytes) -> Iterator[Mismatch]:
        if not (self.contains or self.not_contains):
            return
        try:
            text = content.decode()
        except UnicodeDecodeError as error:
            yield mismatch(f"{self.path} to be UTF-8 text", f"byte {error.start} is not")
            return
        # A needle that spans lines is written with LF, however the file was saved.
        forms = (text, text.replace("\r\n", "\n"))
        for needle in self.contains:
            if not any(needle in form for form in forms):
                yield lacking(self.path, needle, forms[1])
        for needle in self.not_contains:
            if form := next((form for form in forms if needle in form), None):
                start = form.index(needle)
                yield unwanted(
                    f"{self.path} not to contain {quoted(needle)}", form, start, start + len(needle)
                )

    def _exact_failures(self, actual: bytes, folder: Path) -> Iterator[Mismatch]:
        if not self.exact_file or (expected := (folder / self.exact_file).read_bytes()) == actual:
            return
        heading = f"{self.path} differs from {self.exact_file}"
        if _plain(expected) == _plain(actual):
            heading += " only in how it was saved"
            wanted, found = _saved_with(expected), _saved_with(actual)
            sentence = f"{heading}: {self.exact_file} has {wanted}; {self.path} has {found}"
        else:
            number, wanted, found = _first_difference(_plain(expected), _plain(actual))
            heading += f" at line {number}"
            sentence = f"{heading}: expected {wanted}; actual: {found}"
        yield Mismatch(wanted, found, sentence, heading)


def _plain(content: bytes) -> bytes:
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _saved_with(content: bytes) -> str:
    crlf = content.count(b"\r\n")
    endings = "LF" if not crlf else "CRLF" if crlf == content.count(b"\n") else "mixed CRLF and LF"
    mark = "a" if content.startswith(codecs.BOM_UTF8) else "no"
    return f"{endings} line endings and {mark} byte order mark (BOM)"


def _first_difference(expected: bytes, actual: bytes) -> tuple[int, str, str]:
    pairs = enumerate(zip_longest(BytesIO(expected), BytesIO(actual)), 1)
    number, lines = next((number, pair) for number, pair in pairs if pair[0] != pair[1])
    a, b = ((line or b"").decode(errors="surrogateescape") for line in lines)
    wanted, found = contrasted(a, b, MAX_COMPARED, quoted)
    return number, wanted if a else "the end of the file", found if b else "the end of the file"
