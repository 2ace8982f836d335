"""The suite that `mine` writes, and the record beside it.

Tasks are only ever appended to the suite's text, so the user's edits and comments stay as they are.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError

from bonsai_eval.core.errors import BonsaiError, InputError, UsageError
from bonsai_eval.documents.load import parse, read_text
from bonsai_eval.documents.write import to_toml, write_atomically
from bonsai_eval.graders.testing.lists import TestLists, damaged, read_json
from bonsai_eval.mine.checking import WAIVED, Candidate, Check
from bonsai_eval.suite.load import suite_from_text
from bonsai_eval.suite.model import Suite

_MAX_NAMES_SHOWN = 10
_HEADING = """\
# Written by `bonsai eval mine`, which keeps your edits and comments when it adds to this file.
# A task that you delete stays deleted. Commit `{record}` too: it lists the tests that must pass.
"""


class Record(TestLists):
    """The tasks' lists of tests, with what a later run needs to go on from here."""

    setup: str | None = None  # As `--setup` and `--test` gave them.
    test: str | None = None
    default_setup: str | None = None  # As written in `[task_defaults]`, so that an edit shows.
    flaky: list[str] = []  # noqa: RUF012
    kept: dict[str, str] = {}  # noqa: RUF012
    dropped: dict[str, str] = {}  # noqa: RUF012


class SuiteFile:
    def __init__(self, path: Path, setup: str | None, test: str | None) -> None:
        if path.suffix != ".toml":
            raise UsageError(f"--write {path}: a suite's name must end in .toml")
        self.path = path.parent.resolve() / path.name
        self._record_path = self.path.with_suffix(".tests.json")
        self.record = self._read_record() if self.path.exists() else Record()
        self._keys = self._read() or {"id": path.stem, "seed": 1}
        self._keys.pop("datasets", None)  # A candidate is checked alone.
        tasks = self._keys.pop("tasks", [])
        self.ids = (
            {task.get("id") for task in tasks if isinstance(task, dict)} if isinstance(tasks, list) else set()
        )
        # By these a task is known even after it is renamed.
        self.lists_in_use = set(re.findall(r"\.tests\.json#([\w.-]+)", repr(tasks)))
        record = self.record
        if (setup, test) != (None, None):
            given = (record.setup if setup is None else setup, test or record.test)
            if given != (record.setup, record.test):
                record.setup, record.test, record.dropped = *given, {}
        is_edited = self._default_setup != record.default_setup and setup is None
        self.setup = self._default_setup if is_edited else record.setup
        self.test = record.test

    def _read(self) -> dict[str, Any]:
        return parse(read_text(self.path), self.path) if self.path.exists() else {}

    def _read_record(self) -> Record:
        if not self._record_path.exists():
            return Record()
        try:
            return Record.model_validate_json(read_json(self._record_path))
        except ValidationError as error:
            raise damaged(self._record_path, error) from None

    @property
    def _default_setup(self) -> str | None:
        defaults = self._keys.get("task_defaults")
        return defaults.get("setup") if isinstance(defaults, dict) else None

    def holding(self, candidate: Candidate) -> Suite:
        """The suite as it would be with this task alone."""
        task = self._task(candidate, {"must_pass": ["a test that is yet to be found"]})
        return suite_from_text(f"{to_toml(self._keys)}\n{task}", self.path)

    def _task(self, candidate: Candidate, found: dict[str, Any]) -> str:
        keys = dict(candidate.keys)
        if (setup := keys.pop("setup") or None) != self._default_setup:
            keys["setup"] = setup or "true"
        grader = {"type": "test-pass", **candidate.grader, "only_named": True, **found}
        return f"[[tasks]]\n{_lines({'id': candidate.id, **keys})}\n[[tasks.graders]]\n{_lines(grader)}"

    def add(self, key: str, candidate: Candidate, check: Check) -> None:
        """Each file is replaced whole, in an order that leaves a usable suite if the process is killed."""
        record, shown = self.record, check.fail_to_pass[:_MAX_NAMES_SHOWN]
        record.put(candidate.id, check.fail_to_pass[len(shown) :] + check.pass_to_pass)
        text = self.path.read_bytes().decode() if self.path.exists() else ""
        if not self._read():
            defaults: dict[str, Any] = {"prove": {"waive": WAIVED}}
            if setup := candidate.keys["setup"]:
                defaults["setup"] = record.default_setup = setup
            self._keys["task_defaults"] = defaults
            text += _HEADING.format(record=self._record_path.name) + to_toml(self._keys)
        found = {"timeout_secs": check.timeout_secs, "must_pass": shown}
        task = self._task(candidate, found | {"must_pass_list": f"{self._record_path.name}#{candidate.id}"})
        task = f"\n{task}" if text.endswith("\n") else f"\n\n{task}"
        text += task.replace("\n", "\r\n") if "\r\n" in text else task
        try:
            parse(text.removeprefix("\ufeff"), self.path)
        except InputError:
            raise BonsaiError(f"cannot add to {self.path}; write its tasks as [[tasks]] tables") from None
        self._write_record()
        write_atomically(self.path, [text])
        record.kept[key] = candidate.id
        self.ids.add(candidate.id)
        self.save()

    def note_flaky(self, names: Iterable[str]) -> None:
        """Take them out of every list, since a test can get through one commit's checks by luck."""
        record = self.record
        if new := set(names).difference(record.flaky):
            record.flaky += sorted(new)
            for name in record.lists:
                record.put(name, (test for test in record.get(name) if test not in new))

    def save(self) -> None:
        if self.path.exists():
            self._write_record()

    def _write_record(self) -> None:
        write_atomically(self._record_path, [self.record.model_dump_json(indent=1, exclude_none=True), "\n"])


def _lines(keys: dict[str, Any]) -> str:
    """TOML for these keys, with tables inline and long lists down the page. Empty lists are left out."""
    lines = []
    for key, value in keys.items():
        if isinstance(value, str):
            lines.append(to_toml({"key": value}).replace("key", key, 1))
        elif value != []:
            item = tomlkit.inline_table() if isinstance(value, dict) else tomlkit.item(value)
            if isinstance(item, dict):
                item.update(value)
            elif isinstance(item, tomlkit.items.Array) and len(item.as_string()) > 100:
                item.multiline(True)
            lines.append(f"{key} = {item.as_string()}\n")
    return "".join(lines)


def task_id(commit: str, message: str) -> str:
    subject = re.findall(r"[a-z0-9]+", message.partition("\n")[0].lower())
    return "-".join([commit[:10], *subject[:5]])[:60].rstrip("-")
