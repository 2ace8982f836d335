"""Choosing the agent for each task of a run, and checking that it can run that task."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.agents.outside.spec import BUILTIN, PRESETS, AgentSpec, holds_prompt, why_not_an_argument
from bonsai_eval.core.errors import BonsaiError, InputError, Problem, UsageError
from bonsai_eval.core.secrets import NO_SECRETS, Secrets, read_secrets, secrets_set
from bonsai_eval.core.text import printable, suggest
from bonsai_eval.models.choice import FORMAT_OF, ProviderName
from bonsai_eval.run.options import RunOptions
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Task

if TYPE_CHECKING:
    from bonsai_eval.agents.outside.install import Installed
    from bonsai_eval.agents.outside.preset import Program
    from bonsai_eval.settings import Settings

WITHOUT = " without "  # `tuned without skills` names the agent `tuned`, less its skills.
_BUILTIN_ONLY = (
    *("profile", "queued_messages", "resume_after_interruption", "shared_workspace_peer"),
    *("mock_context_window_tokens", "min_compactions", "max_compactions"),
    *("min_episode_evictions", "disable_episodes"),
)


@dataclass(frozen=True, slots=True)
class AgentSelection:
    """Which agent runs each task, and the tables and presets among them, by name."""

    forced: str | None = None  # By `--agent` or `--tier`, which override the suite.
    default: str = BUILTIN
    programs: "dict[str, Program]" = field(default_factory=dict)
    installed: "dict[str, Installed]" = field(default_factory=dict)  # Filled in by `prepare_run`.

    def name_for(self, task: Task) -> str:
        return self.forced or task.agent or self.default

    def is_builtin(self, task: Task) -> bool:
        program = self.programs.get(self.name_for(task))
        return program is None or program.builtin

    def secrets_for(self, task: Task) -> Secrets:
        """All that is redacted from the task's trials."""
        own = self.given_secrets(task)
        return own.adding(secrets_set(task.secrets)) if task.secrets else own

    def given_secrets(self, task: Task) -> Secrets:
        """Those that the task's agent has."""
        program = self.programs.get(self.name_for(task))
        return program.spec.given_secrets() if program else NO_SECRETS

    def label(self, tasks: Sequence[Task]) -> str:
        """The agent's name in the run's identity. Several are joined by `+`."""
        return "+".join(sorted(set(map(self.name_for, tasks)))) if self.programs else BUILTIN

    @property
    def executables(self) -> list[Path]:
        """The programs named by an absolute path, which a sandbox must show."""
        return [Path(name) for p in self.programs.values() for name, *_ in p.commands if os.path.isabs(name)]


def select_agents(suite: Suite, tasks: Sequence[Task], options: RunOptions) -> AgentSelection:
    """A task's agent is the first of these that is set.

    `--agent`, the agent of `--tier`, the task's, the suite's, that of the suite's tier, the recording's.
    """
    if options.agent == BUILTIN:
        return AgentSelection(BUILTIN)
    recorded = _recorded_agent(suite, tasks, options)
    named = options.agent is not None or options.tier or suite.tier or any(task.agent for task in tasks)
    if not named and recorded == BUILTIN:
        return AgentSelection()
    from bonsai_eval.settings import load_settings

    settings = load_settings(Path(options.cwd))
    of_tier = _agent_of_tier(suite, options, settings)
    forced = options.agent if options.agent is not None else of_tier if options.tier else None
    agents = AgentSelection(forced, of_tier or recorded)
    tables = _tables(suite, settings)
    if options.agent is not None and not _table_of(options.agent, tables):
        raise UsageError(f"--agent: {_unknown(options.agent, list(tables))}")
    for name in sorted(set(map(agents.name_for, tasks)) - {BUILTIN}):
        if not (table := _table_of(name, tables)):
            raise InputError([_problem(suite, "agent", _unknown(name, list(tables)))])
        from bonsai_eval.agents.outside.preset import Program

        agents.programs[name] = Program.of(name, *table)
    if problems := [
        _problem(suite, f"task `{t.id}`", cause) for t in tasks for cause in _refusals(agents, t)
    ]:
        raise InputError(problems)
    return agents


def _tables(suite: Suite, settings: "Settings") -> dict[str, tuple[AgentSpec, Path]]:
    """Each agent's table by name, with the folder that its paths are relative to."""
    return {
        **{name: (AgentSpec(), suite.folder) for name in PRESETS},
        **settings.agents,
        **{name: (spec, suite.folder) for name, spec in suite.agents.items()},
    }


def _table_of(name: str, tables: dict[str, tuple[AgentSpec, Path]]) -> tuple[AgentSpec, Path] | None:
    whole, _, what = name.partition(WITHOUT)
    if name in tables or whole not in tables:
        return tables.get(name)
    spec, folder = tables[whole]
    return (less, folder) if (less := spec.without(what, folder)) else None


def parts_of(suite: Suite, options: RunOptions, agent: str) -> list[str]:
    """What `--without` can take from this agent."""
    from bonsai_eval.settings import load_settings

    table = _tables(suite, load_settings(Path(options.cwd))).get(agent)
    return table[0].parts(table[1]) if table else []


def _recorded_agent(suite: Suite, tasks: Sequence[Task], options: RunOptions) -> str:
    """The agent in a replay's recordings. `--agent` may have chosen it, so the suite need not name it."""
    if not options.replay_dir or not (task := next((task for task in tasks if not task.agent), None)):
        return BUILTIN
    from bonsai_eval.models.replay.folder import recorded_agent

    return recorded_agent(Path(options.replay_dir), suite.id, task.id) or BUILTIN


def _problem(suite: Suite, key: str, cause: str) -> Problem:
    return Problem(printable(str(suite.path)), None, key, printable(cause))


def _agent_of_tier(suite: Suite, options: RunOptions, settings: "Settings") -> str | None:
    if (name := options.tier or suite.tier) is None:
        return None
    if name not in settings.tiers:
        cause = f"`{name}` is not known; {suggest(name, settings.tiers)}"
        if options.tier:
            raise UsageError(f"--tier: {cause}")
        raise InputError([_problem(suite, "tier", f"{cause} (tiers are tables of bonsai.toml)")])
    return settings.tiers[name].agent


def _unknown(name: str, known: list[str]) -> str:
    return f"`{name}` is neither a preset nor an [agents.NAME] table; {suggest(name, [BUILTIN, *known])}"


def _refusals(agents: AgentSelection, task: Task) -> Iterator[str]:
    """Why the task's outside agent cannot run it."""
    if (program := agents.programs.get(agents.name_for(task))) is None or program.builtin:
        return
    keys = [
        key
        for key in _BUILTIN_ONLY
        if getattr(task, key) != Task.model_fields[key].get_default(call_default_factory=True)
    ]
    if program.spec.protocol and "resume_after_interruption" in keys:
        keys.remove("resume_after_interruption")
        if not task.resume_prompt:
            yield f"agent `{program.name}` is resumed by a message; give the task a `resume_prompt`"
    if task.world and program.preset.calls_in_text:
        yield f"agent `{program.name}` calls no tools, so it cannot act on a `world`; choose another agent"
    if task.budgets.max_reads_per_unchanged_path is not None:
        keys.append("max_reads_per_unchanged_path")
    for key in keys:
        yield (
            f"only the built-in loop honours `{key}`, and the agent is `{program.name}`; "
            'remove the key, or give the task `agent = "builtin"`'
        )
    for words, texts in (
        (program.preset.command, [task.prompt]),
        (program.preset.continue_command or [], task.turns),
    ):
        if any(map(holds_prompt, (*words, *program.spec.args))):
            yield from filter(None, map(why_not_an_argument, texts))
    for key in ("turns", "auto_reply", "user"):
        if getattr(task, key) and not (program.preset.continue_command or program.spec.protocol):
            fix = (
                "remove the key, or choose another agent"
                if program.preset.install
                else "give it a `continue_command`"
            )
            yield f"agent `{program.name}` cannot continue a conversation, as `{key}` needs; {fix}"


def check_secrets(tasks: Sequence[Task], agents: AgentSelection, *, replaying: bool = False) -> None:
    """Raise if a secret is unset. A replay makes up an agent's, but `setup` needs the real ones."""
    for task in tasks:
        if task.secrets:
            read_secrets(task.secrets, f"task `{task.id}`")
    for name, program in agents.programs.items():
        if program.spec.setup or not replaying:
            read_secrets(program.spec.secrets, f"agent `{name}`")


def check_programs(
    agents: AgentSelection, isolation: Isolation, provider: ProviderName | None, effort: str
) -> None:
    """Raise if an outside agent is not installed, or cannot use the provider or effort.

    `provider` is None when a script answers, since a script works in any wire format.
    """
    for name, program in agents.programs.items():
        if program.builtin:
            continue
        preset = program.preset
        if provider and preset.wire and FORMAT_OF[provider] not in preset.wire:
            from bonsai_eval.models.formats import mismatch

            raise BonsaiError(mismatch(f"agent `{name}`", preset.wire, provider))
        if preset.layers and effort not in ("default", *preset.efforts):
            fix = suggest(effort, ["default", *preset.efforts])
            raise BonsaiError(f"agent `{name}` cannot be run at effort `{effort}`; {fix}")
        if isolation.kind == "container" and not isolation.has_program("python3"):
            raise BonsaiError(f"agent `{name}` needs `python3` in the image, to reach the gateway; add it")
        if program.spec.skills and preset.skills_need and not isolation.has_program(preset.skills_need):
            raise BonsaiError(f"agent `{name}` needs `{preset.skills_need}` to load a skill; install it")
        executable = program.executable
        # Any other path is in the root or the worktree, and is not there yet.
        if ("/" not in executable or os.path.isabs(executable)) and not isolation.has_program(executable):
            where = "in the image" if isolation.kind == "container" else "on this machine"
            fix = (
                f"install it with: {preset.install}" if preset.install else "install it, or correct `command`"
            )
            raise BonsaiError(f"agent `{name}` needs `{executable}`, which is not installed {where}; {fix}")
