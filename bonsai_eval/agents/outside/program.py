"""An outside agent as a run has resolved it: the user's table, laid over its preset."""

import os
from pathlib import Path

from bonsai_eval.agents.outside.preset import Preset, load_preset
from bonsai_eval.agents.outside.spec import PRESETS, AgentSpec, located
from bonsai_eval.core.events import Effect
from bonsai_eval.core.immutable import immutable


@immutable
class Program:
    name: str
    spec: AgentSpec
    preset: Preset  # With the table's own commands and wire formats in it.
    root: Path | None
    files: dict[str, Path]

    @classmethod
    def of(cls, name: str, spec: AgentSpec, folder: Path) -> "Program":
        base = spec.preset or (name if name in PRESETS and not spec.command else None)
        preset = load_preset(base) if base else Preset()
        launcher = spec.command
        if not launcher and preset.program_variable and (named := os.environ.get(preset.program_variable)):
            launcher = [os.path.abspath(os.path.expanduser(named)) if "/" in named else named]
        commands = ("command", "continue_command", "version_command")
        if base and launcher:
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
        return cls(name, spec, preset.model_copy(update={**own, **effects}), root, files)

    @property
    def executable(self) -> str:
        return self.preset.command[0]


def _effects(preset: Preset, spec: AgentSpec) -> dict[Effect, list[str]]:
    named = {tool for tools in spec.effects.values() for tool in tools}
    kept = {effect: [t for t in tools if t not in named] for effect, tools in preset.effects.items()}
    return kept | {effect: [*kept.get(effect, ()), *tools] for effect, tools in spec.effects.items()}
