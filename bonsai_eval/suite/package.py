"""Evaluation packages: folders whose `evaluations.py` builds a suite in Python and exports it as `PLAN`.

The keys are those of a suite file, and get the same checks.
"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.spec import Mistake
from bonsai_eval.core.text import printable, well_formed
from bonsai_eval.documents.load import MAX_NESTING, problem_at
from bonsai_eval.documents.positions import Key
from bonsai_eval.graders.python import Verifier
from bonsai_eval.suite.document import SuiteDocument
from bonsai_eval.suite.package_environment import Environment, prepare_environment
from bonsai_eval.workspace.user_code import Consent, import_afresh, load_object, modules_in, require_trust
from bonsai_eval.worlds.definition import World

# Keys that hold the user's own data, in which None is a value. Elsewhere it means that a key is absent.
_FREE_FORM = {"arguments", "parameters", "unless"}


class Table(dict[str, Any]):
    """A dict that remembers the file and line where it was made, for error messages."""

    def __init__(self, **keys: Any) -> None:
        super().__init__(keys)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename == __file__:
            frame = frame.f_back
        self.file, self.line = frame.f_code.co_filename, frame.f_lineno


class Plan(Table):
    """A suite: `Plan(id=..., seed=..., tasks=[...])`."""


class Task(Table):
    """A `[[tasks]]` table. `world` may be a `World` itself."""


class Grader(Table):
    """A `[[tasks.graders]]` table. A function or a `Verifier` may stand for its `module:name`."""

    def __init__(self, type: str, **keys: Any) -> None:
        super().__init__(type=type, **keys)


def call(name: str, /, **arguments: Any) -> Table:
    """One scripted call of a tool or an operation."""
    return Table(name=name, arguments=json.dumps(arguments, ensure_ascii=False))


def script(*turns: Table | Sequence[Table], **keys: Any) -> Table:
    """A `[tasks.mock]` table. Each turn is a `call`, or a list of calls made together."""
    return Table(tool_turns=[{"calls": [turn] if isinstance(turn, dict) else turn} for turn in turns], **keys)


def load_package(
    path: Path,
    consent: Consent,
    validated: Callable[[dict[str, Any], Path], tuple[SuiteDocument | None, list[Mistake]]],
) -> tuple[SuiteDocument, Environment]:
    """Install the package's libraries, import its `PLAN`, and validate that as a suite."""
    require_trust(str(path), consent.code)
    folder = path.parent.resolve()
    environment = prepare_environment(folder, consent.unlocked)
    import_afresh(folder, environment.libraries)
    plan = load_object(f"{path.stem}:PLAN", folder, trust_code=consent.code)
    if not isinstance(plan, dict):
        fix = "make it with `bonsai_eval.authoring.Plan`"
        raise InputError([Problem(printable(str(path)), None, "PLAN", f"is a {type(plan).__name__}", fix)])
    converter = _PlanConverter(folder)
    data = converter.plain(plan, ())
    document, mistakes = (None, converter.mistakes) if converter.mistakes else validated(data, folder)
    if document is None:
        raise InputError(problem_at(*converter.place(m.key, path), m) for m in dict.fromkeys(mistakes))
    return document, environment


class _PlanConverter:
    """Turns a `PLAN` into the plain data of a suite file, with `module:name` in place of any code."""

    def __init__(self, folder: Path) -> None:
        self.mistakes: list[Mistake] = []
        self._folder = folder
        self._tables: dict[Key, Table] = {}
        self._open: set[int] = set()
        self._names: dict[int, str] = {}
        # A module is listed after those that it imports, so the one that defines a name comes first.
        for name in modules_in(folder):
            for attribute, value in vars(sys.modules[name]).items():
                self._names.setdefault(id(value), f"{name}:{attribute}")

    def place(self, key: Key, path: Path) -> tuple[str, int | None]:
        for end in range(len(key), -1, -1):
            if (table := self._tables.get(key[:end])) is not None:
                return str(path.parent / os.path.relpath(table.file, self._folder)), table.line
        return str(path), None

    def plain(self, value: Any, key: Key) -> Any:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str) and well_formed(value) != value:
            return self._wrong(key, "holds a lone surrogate, which UTF-8 cannot carry", "remove it")
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, dict | list | tuple):
            return self._container(value, key)
        if isinstance(value, World) and key[-1:] == ("world",):
            return {"entry": self.plain(value, (*key, "entry"))}
        if isinstance(value, World | Verifier) or callable(value):
            fix = "define it at the top level of a module in this folder"
            return self._names.get(id(value)) or self._wrong(key, "has no name to be found by", fix)
        if value is None and _FREE_FORM.intersection(key):
            return None
        fix = "use text, numbers, booleans, lists and dicts"
        return self._wrong(key, f"is a {type(value).__name__}, which a suite cannot hold", fix)

    def _container(self, value: dict[Any, Any] | list[Any] | tuple[Any, ...], key: Key) -> Any:
        if len(key) >= MAX_NESTING or id(value) in self._open:
            return self._wrong(key, f"is nested deeper than the limit of {MAX_NESTING}", "flatten it")
        self._open.add(id(value))
        try:
            if not isinstance(value, dict):
                return [self.plain(item, (*key, index)) for index, item in enumerate(value)]
            if isinstance(value, Table):
                self._tables[key] = value
            own = _FREE_FORM.intersection(key)
            return {str(k): self.plain(v, (*key, str(k))) for k, v in value.items() if own or v is not None}
        finally:
            self._open.remove(id(value))

    def _wrong(self, key: Key, cause: str, fix: str) -> Any:
        self.mistakes.append(Mistake(key, cause, fix))
