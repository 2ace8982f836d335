"""Presets, which say how to drive an agent program, and a user's table merged with its preset."""

import base64
import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.agents.outside.spec import BUILTIN, PRESETS, AgentSpec, located
from bonsai_eval.agents.setup import Setup, read_instructions, read_skill
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import Effect
from bonsai_eval.core.spec import Spec
from bonsai_eval.models.choice import FormatName

_FOLDER = Path(__file__).with_name("presets")
_FIELD = re.compile(r"\{(\w+)(?::(json|sh|base64))?\}")
_QUOTING: dict[str, Callable[[str], str]] = {
    "json": lambda text: json.dumps(text, ensure_ascii=False),
    "sh": shlex.quote,
    "base64": lambda text: base64.b64encode(text.encode(errors="replace")).decode(),
}


class Call(Spec):
    """A call to one of the program's tools."""

    name: str
    arguments: dict[str, str | int]


class Layer(Spec):
    """Settings that apply to the trials that meet every condition in `only`."""

    only: dict[str, list[str]] = Field(default_factory=dict)
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    home: dict[str, str] = Field(default_factory=dict)  # Text that is added to files in HOME.
    values: dict[str, str] = Field(default_factory=dict)  # More fields for the other texts.


class Preset(Spec):
    """A file in presets/. The defaults describe a plain command."""

    command: list[str] = Field(default_factory=list)
    continue_command: list[str] | None = None
    starter: list[str] = Field(default_factory=list)  # A command that is given either one to run.
    acp_command: list[str] | None = None  # In place of both, under `protocol = "acp"`.
    version_command: list[str] | None = None
    version_pattern: str = r"(\S.*)"
    program_variable: str | None = None  # If set in the runner's environment, it names the program.
    install: str | None = None
    wire: list[FormatName] = Field(default_factory=list)  # A mock run uses the first.
    reply: Literal["stdout", "model"] = "stdout"
    tools: dict[str, Call] = Field(default_factory=dict)  # By the name that scripts use.
    finish: Call | None = None  # The tool call by which it finishes, if a plain reply is not enough.
    calls_in_text: bool = False  # It has no tools, so a script's calls reach it as a block in the reply.
    # A pattern for the ids of calls that the model's traffic does not show, and that its hook reports.
    reported_ids: str | None = None
    instructions: str | None = None  # The file in HOME from which it reads instructions.
    skills: str | None = None  # The folder in HOME in which it finds skills.
    skills_need: str | None = None  # A program without which it offers skills, but cannot load them.
    mcp_server: str | None = None  # One server's entry in its settings. Layers get them all as `{mcp}`.
    mcp_separator: str = ", "
    mcp_tool: str = "{name}"  # What it calls the tool `{name}` of `{server}`.
    mcp_tool_if_alone: str | None = None  # The same, if it has no other server.
    mcp_replaced: str = "[^A-Za-z0-9_-]"  # The characters of those two that it turns into `_`.
    failure: str | None = None  # A pattern that finds a failure in a tool's result.
    edits_by_shell: bool = False  # It has no other way to change a file.
    effects: dict[Effect, list[str]] = Field(default_factory=dict)  # `TOOL` or `TOOL COMMAND`.
    layers: list[Layer] = Field(default_factory=list)

    @property
    def efforts(self) -> list[str]:
        return [effort for layer in self.layers for effort in layer.only.get("effort", ())]


@cache
def load_preset(name: str) -> Preset:
    return Preset.model_validate(tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8")))


def fill(text: str, values: Mapping[str, str]) -> str:
    """Replace `{name}`, or `{name:HOW}` with its value quoted. Other braces stay as they are."""

    def value(field: re.Match[str]) -> str:
        name, quoting = field.groups()
        if name not in values:
            return field.group()
        return _QUOTING[quoting](values[name]) if quoting else values[name]

    return _FIELD.sub(value, text)


@dataclass(frozen=True, slots=True)
class Program:
    """An agent as a run uses it: the user's table, merged with its preset."""

    name: str
    spec: AgentSpec
    preset: Preset  # With the table's own commands and wire formats in it.
    root: Path | None
    files: dict[str, Path]
    setup: Setup

    @classmethod
    def of(cls, name: str, spec: AgentSpec, folder: Path) -> "Program":
        base = spec.preset or (name if name in PRESETS and not spec.command else None)
        preset = load_preset(base) if base else Preset()
        launcher = spec.command
        if not launcher and preset.program_variable and (named := os.environ.get(preset.program_variable)):
            launcher = [os.path.abspath(os.path.expanduser(named)) if "/" in named else named]
        commands = ("command", "continue_command", "version_command")
        own: dict[str, object] = {}
        if spec.protocol == "acp":
            if not (spec.command or preset.acp_command):
                raise BonsaiError(f"agent `{name}`: `{base}` has no ACP mode; give its adapter as `command`")
            preset = _over_acp(preset, spec)
        elif base and launcher:
            own = {
                key: [*launcher, *words[1:]]
                for key in commands
                if (words := getattr(preset, key)) and words[0] == preset.command[0]
            }
        else:
            own = {"command": launcher} if launcher else {}
        own |= {key: value for key in (*commands[1:], "wire") if (value := getattr(spec, key))}
        root = None if spec.root is None else located(spec.root, folder)
        files = {place: located(source, folder) for place, source in spec.files.items()}
        effects = {"effects": _effects(preset, spec)}
        for key, has in (
            ("instructions", preset.instructions),
            ("skills", preset.skills),
            ("mcp", preset.mcp_server or spec.protocol),
        ):
            if getattr(spec, key) and not has and base != BUILTIN:
                cause = f"`{base}` has no such feature" if base else "only a preset says where that goes"
                fix = "remove the key, or choose another preset" if base else "use `files`, `args` or `env`"
                raise BonsaiError(f"agent `{name}` cannot be given `{key}`: {cause}; {fix}")
        preset = preset.model_copy(update={**own, **effects})
        return cls(name, spec, preset, root, files, _setup_of(spec, folder))

    @property
    def builtin(self) -> bool:
        return self.spec.preset == BUILTIN

    @property
    def commands(self) -> list[list[str]]:
        """All that it starts in the sandbox: its own command, and those of its servers."""
        return list(filter(None, [self.preset.command, *(each.command for each in self.spec.mcp.values())]))

    @property
    def sources(self) -> list[Path]:
        """The user's files and folders that go into its HOME."""
        return [*self.files.values(), *self.setup.sources]

    @property
    def executable(self) -> str:
        return "" if self.builtin else self.preset.command[0]


def _setup_of(spec: AgentSpec, folder: Path) -> Setup:
    def read(instructions: str | None, skills: list[str]) -> Setup:
        return Setup(
            None if instructions is None else read_instructions(located(instructions, folder)),
            tuple(read_skill(located(path, folder)) for path in skills),
        )

    gone = (
        None if spec.instructions else spec.whole.instructions,
        [path for path in spec.whole.skills if path not in spec.skills],
    )
    withheld = read(*gone) if any(gone) else None
    return replace(read(spec.instructions, spec.skills), servers=tuple(spec.mcp), withheld=withheld)


def _over_acp(preset: Preset, spec: AgentSpec) -> Preset:
    """A preset's settings and tools still apply, but its arguments belong to another command."""
    command = spec.command or preset.acp_command or []
    layers = [layer.model_copy(update={"args": []}) for layer in preset.layers]
    own: dict[str, object] = {
        "command": command,
        "layers": [layer for layer in layers if layer.env or layer.home or layer.values],
        # An agent that we know nothing of may have no other way to change a file.
        "edits_by_shell": preset.edits_by_shell or not preset.tools,
        "reported_ids": None,
        "mcp_server": None,  # The session is given them.
    }
    if command[:1] != preset.command[:1]:
        own |= {"version_command": None, "install": None}
    return preset.model_copy(update=own)


def _effects(preset: Preset, spec: AgentSpec) -> dict[Effect, list[str]]:
    named = {tool for tools in spec.effects.values() for tool in tools}
    kept = {effect: [t for t in tools if t not in named] for effect, tools in preset.effects.items()}
    return kept | {effect: [*kept.get(effect, ()), *tools] for effect, tools in spec.effects.items()}
