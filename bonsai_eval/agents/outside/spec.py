"""An `[agents.NAME]` table, in a suite or in saved settings."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from bonsai_eval.core.events import Effect
from bonsai_eval.core.secrets import Secrets
from bonsai_eval.core.spec import Mistake, NonBlank, SafePath, Spec
from bonsai_eval.core.text import suggest
from bonsai_eval.documents.rules import independently
from bonsai_eval.models.live.model import ProviderName

BUILTIN = "builtin"
PRESETS = ("claude-code", "codex", "mini-swe-agent", "opencode", "openhands")


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _variable(name: str) -> str:
    if not name or "=" in _passable(name):
        raise ValueError("must be the name of an environment variable")
    return name


def _not_a_shell_line(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('must be a list of arguments, such as ["python3", "{root}/main.py"]')
    return value


def _through_the_shell(value: Any) -> Any:
    return ["/bin/sh", "-c", value] if isinstance(value, str) else value


Word = Annotated[str, AfterValidator(_passable)]
Argv = Annotated[list[Word], Field(min_length=1), BeforeValidator(_not_a_shell_line)]
Environment = dict[Annotated[str, AfterValidator(_variable)], Word]


class AgentSpec(Spec):
    """Paths are relative to the file that holds the table."""

    preset: NonBlank | None = None
    command: Argv | None = None
    continue_command: Argv | None = None
    version_command: Argv | None = None
    args: list[Word] = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)
    bootstrap_prompt: NonBlank | None = None
    files: dict[SafePath, Word] = Field(default_factory=dict)  # A place in HOME, and what is copied there.
    root: Word | None = None
    setup: Annotated[Argv, BeforeValidator(_through_the_shell, json_schema_input_type=str | Argv)] | None = (
        None
    )
    setup_timeout_secs: Annotated[int, Field(gt=0, le=86_400)] = 600
    wire: list[ProviderName] = Field(default_factory=list)
    effects: dict[Effect, list[NonBlank]] = Field(default_factory=dict)  # The tools that have each.

    def given_secrets(self) -> Secrets:
        """Those in the agent's environment. Whatever is redacted of an agent's comes from here."""
        return Secrets(self.env)

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return independently(self._unknown_preset(), self._rootless(), self._absent_files(folder))

    def _unknown_preset(self) -> Iterator[Mistake]:
        if self.preset is not None and self.preset not in PRESETS:
            yield Mistake(("preset",), f"unknown preset `{self.preset}`", suggest(self.preset, PRESETS))

    def _rootless(self) -> Iterator[Mistake]:
        if self.root is not None:
            return
        fix = "set `root` to the folder that holds the agent"
        if self.setup:
            yield Mistake(("setup",), "has no folder to install into", fix)
        for key in ("command", "continue_command", "version_command", "args"):
            if any("{root}" in word for word in getattr(self, key) or ()):
                yield Mistake((key,), "uses `{root}`, which is not set", fix)

    def _absent_files(self, folder: Path) -> Iterator[Mistake]:
        if self.root is not None and not os.path.isdir(located(self.root, folder)):
            yield Mistake(("root",), f"`{self.root}` is not a folder", "give its path from this file")
        for place, source in self.files.items():
            if not os.path.exists(located(source, folder)):
                yield Mistake(("files", place), f"`{source}` does not exist", "give its path from this file")


def located(path: str, folder: Path) -> Path:
    return Path(os.path.realpath(folder / os.path.expanduser(path)))


def definition_mistakes(agents: Mapping[str, AgentSpec]) -> Iterator[Mistake]:
    """The rules that need a table's name. One that is named after a preset extends it."""
    for name, agent in agents.items():
        if name == BUILTIN:
            yield Mistake(("agents", name), "is the name of the built-in loop", "choose another")
        elif not (agent.command or agent.preset or name in PRESETS):
            yield Mistake(("agents", name), "has nothing to run", "give it a `command` or a `preset`")
