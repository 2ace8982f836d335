"""An agent's set-up, which is its instructions, skills and MCP servers, as read from the user's files."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import printable

SKILL_FILE = "SKILL.md"
MAX_TEXT_BYTES = 2**20
FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?\n)---[ \t]*(?:\n|\Z)", re.DOTALL)
_DESCRIPTION = re.compile(r"^description:[ \t]*(.*)", re.MULTILINE)
_IMPORT = re.compile(r"^```.*?^```|^@(\S+)[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    text: str  # The whole of its SKILL.md.
    folder: Path


@dataclass(frozen=True, slots=True)
class Instructions:
    text: str
    files: tuple[Path, ...]  # The one that was named, and those that it imports.


@dataclass(frozen=True, slots=True)
class Setup:
    instructions: Instructions | None = None
    skills: tuple[Skill, ...] = ()
    servers: tuple[str, ...] = ()
    withheld: "Setup | None" = None  # What `--without` took away, which must not reach the model.

    @property
    def given(self) -> bool:
        return bool(self.instructions or self.skills or self.servers)

    @property
    def sources(self) -> list[Path]:
        """The files and folders that it is read from."""
        own = [*(self.instructions.files if self.instructions else ()), *(s.folder for s in self.skills)]
        return own + (self.withheld.sources if self.withheld else [])


def read_instructions(file: Path) -> Instructions:
    """A line `@FILE` is replaced by that file, since a path from the original would lead nowhere."""
    files = [file]

    def expanded(source: Path) -> str:
        def imported(line: re.Match[str]) -> str:
            path = Path(os.path.normpath(source.parent / (line[1] or ".")))
            if path in files or not os.path.isfile(path):
                return line[0]
            files.append(path)
            return expanded(path).rstrip("\n")

        return _IMPORT.sub(imported, _read(source))

    if not (text := expanded(file)).strip():
        raise BonsaiError(printable(f"{file} is empty; write the instructions in it"))
    return Instructions(text, tuple(files))


def read_skill(folder: Path) -> Skill:
    if not os.path.isfile(file := folder / SKILL_FILE):
        fix = "name each skill's own folder, by its path from this file"
        raise BonsaiError(printable(f"there is no {file}; {fix}"))
    if not (fields := _front_matter(text := _read(file))):
        # Only some programs accept a colon in an unquoted description, which YAML does not.
        text = _DESCRIPTION.sub(
            lambda line: f"description: {json.dumps(line[1], ensure_ascii=False)}", text, count=1
        )
        fields = _front_matter(text)
    name, description = fields.get("name") or folder.name, fields.get("description")
    if not isinstance(description, str) or not description.strip():
        fix = "start it with `name:` and `description:` lines, between two lines of `---`"
        raise BonsaiError(printable(f"{file} has no description that can be read as YAML; {fix}"))
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise BonsaiError(printable(f"{file}: its name must be up to 64 letters, digits, `-` and `_`"))
    if "name" not in fields:  # Some programs then skip it.
        text = text.replace("\n", f"\nname: {name}\n", 1)
    return Skill(name, description.strip(), text, folder)


def _front_matter(text: str) -> dict[str, object]:
    import yaml

    head = found[1] if (found := FRONT_MATTER.match(text)) else ""
    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(fields := yaml.load(head, yaml.BaseLoader), dict):
            return fields
    return {}


def _read(file: Path) -> str:
    try:
        if not os.path.isfile(file):
            cause = "is not a file; give its path from this file"
        elif file.stat().st_size > MAX_TEXT_BYTES:
            cause = f"is over the limit of {MAX_TEXT_BYTES >> 20} MiB; shorten it"
        else:
            return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        cause = "is not UTF-8; save it as that"
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    raise BonsaiError(printable(f"{file} {cause}"))
