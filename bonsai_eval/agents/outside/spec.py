"""An `[agents.NAME]` table, in a suite or in saved settings."""

import os
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import Effect
from bonsai_eval.core.secrets import Secrets, secrets_set
from bonsai_eval.core.spec import Mistake, NonBlank, SafePath, SecretNames, Spec, no_items
from bonsai_eval.core.text import suggest
from bonsai_eval.documents.rules import independently
from bonsai_eval.models.choice import FormatName

BUILTIN = "builtin"
PRESETS = ("aider", "claude-code", "codex", "gemini-cli", "mini-swe-agent", "opencode", "openhands")
MAX_ARGUMENT_BYTES = 2**17 - 1  # Linux's limit on one argument.
SETUP_KEYS = ("instructions", "skills", "mcp")
_NOT_FOR_BUILTIN = (
    *("command", "protocol", "continue_command", "version_command", "args", "bootstrap_prompt"),
    *("wire", "models", "effects"),
)
_MODEL_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "GEMINI_API_KEY")
# False on a cluster's worker, which is sent only the files of the agents that run.
CHECKS_FILES = ContextVar("CHECKS_FILES", default=True)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _variable(name: str) -> str:
    if not name or "=" in _without_nul(name):
        raise ValueError("must be the name of an environment variable")
    return name


def _not_a_shell_line(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('must be a list of arguments, such as ["python3", "{root}/main.py"]')
    return value


def _through_the_shell(value: Any) -> Any:
    return ["/bin/sh", "-c", value] if isinstance(value, str) else value


Word = Annotated[str, AfterValidator(_without_nul)]
Argv = Annotated[list[Word], Field(min_length=1), BeforeValidator(_not_a_shell_line)]
ShellOrArgv = Annotated[Argv, BeforeValidator(_through_the_shell, json_schema_input_type=str | Argv)]
Environment = dict[Annotated[str, AfterValidator(_variable)], Word]


class McpServer(Spec):
    """An MCP server: a program that is started in the sandbox, or an address."""

    command: Argv | None = Field(
        default=None, description="A program that speaks MCP on its stdin and stdout. `{root}` is filled in."
    )
    env: Environment = Field(
        default_factory=dict, description="Variables for `command`, beside the agent's `env` and `secrets`."
    )
    url: NonBlank | None = Field(default=None, description="The address of a Streamable HTTP server.")
    headers: dict[NonBlank, str] = Field(
        default_factory=dict,
        description="HTTP headers for `url`. `{NAME}` is filled in from the agent's `secrets`.",
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if bool(self.command) == bool(self.url):
            yield Mistake((), "needs either `command` or `url`", "give exactly one")
        elif self.url and not re.fullmatch(r"(?i)https?://[^\s/]\S*", self.url):
            yield Mistake(("url",), "is not an address", "start it with http:// or https://")
        elif self.env if self.url else self.headers:
            key, needs = ("env", "command") if self.url else ("headers", "url")
            yield Mistake((key,), f"applies only to a server with `{needs}`", "remove it")


class AgentSpec(Spec):
    """An agent. Paths are relative to the file that holds the table."""

    preset: NonBlank | None = Field(
        default=None,
        description="The preset to extend, or `builtin`. A table named after a preset, with no `command`, "
        "extends it.",
    )
    command: Argv | None = Field(
        default=None,
        description="The program and its arguments, never a shell line. It reads the prompt on stdin, "
        "unless an argument holds `{prompt}`. "
        "With `preset`, it replaces only the program's name.",
    )
    protocol: Literal["acp"] | None = Field(
        default=None,
        description="`acp` if the command speaks the Agent Client Protocol on its stdin and stdout.",
    )
    continue_command: Argv | None = Field(
        default=None,
        description="The command for each later message of a conversation. It gets the same HOME.",
    )
    version_command: Argv | None = Field(
        default=None, description="A command whose first line of output is recorded as the agent's version."
    )
    args: list[Word] = Field(
        default_factory=no_items,
        description="Further arguments. `{root}`, `{home}`, `{worktree}`, `{model}` and `{prompt}` are "
        "filled in.",
    )
    env: Environment = Field(
        default_factory=dict,
        description="Further environment variables, filled in like `args`. Secrets among them are redacted.",
    )
    secrets: SecretNames = Field(
        default_factory=no_items,
        description="Variables of the host that the agent and its `setup` get. Their values are redacted.",
    )
    bootstrap_prompt: NonBlank | None = Field(
        default=None, description="Text to put before the task's prompt."
    )
    files: dict[SafePath, Word] = Field(
        default_factory=dict,
        description='Files and folders to copy into HOME, as "place in HOME" = "source".',
    )
    instructions: Word | None = Field(
        default=None, description="A file of project instructions, placed where the agent reads them."
    )
    skills: list[Word] = Field(
        default_factory=no_items,
        description="Skill folders, each with a SKILL.md, placed where the agent looks.",
    )
    mcp: dict[str, McpServer] = Field(default_factory=dict, description="MCP servers, by name.")
    root: Word | None = Field(
        default=None, description="The agent's own folder, which it sees read-only as `{root}`."
    )
    setup: ShellOrArgv | None = Field(
        default=None,
        description="A shell line or arguments, run once a run in a copy of `root` to install libraries.",
    )
    setup_timeout_secs: int = Field(
        default=600, gt=0, le=86_400, description="The time limit of `setup`, in seconds."
    )
    wire: list[FormatName] = Field(
        default_factory=no_items,
        description="The API formats that it speaks. Any other live provider is refused before the run.",
    )
    models: dict[NonBlank, NonBlank] = Field(
        default_factory=dict,
        description='Which model serves a name that it asks for, as "asked" = "served". `{model}` is the '
        "run's model, and `*` stands for every other name.",
    )
    effects: dict[Effect, list[NonBlank]] = Field(
        default_factory=dict,
        description="For graders: each effect, with the names of the tools that have it.",
    )

    _whole: "AgentSpec | None" = None  # The table that `without` made this one from.

    @property
    def whole(self) -> "AgentSpec":
        return self._whole or self

    def parts(self, folder: Path) -> list[str]:
        """All that `without` can take away."""
        return [*(key for key in SETUP_KEYS if getattr(self, key)), *self._skill_names(folder), *self.mcp]

    def without(self, what: str, folder: Path) -> "AgentSpec | None":
        """This table less a key of its set-up, or one skill or server. None if it has no such thing."""
        if what not in self.parts(folder):
            return None
        if what in SETUP_KEYS:
            left = {what: AgentSpec.model_fields[what].get_default(call_default_factory=True)}
        else:
            named = zip(self.skills, self._skill_names(folder), strict=True)
            left = {
                "skills": [path for path, name in named if name != what],
                "mcp": {name: server for name, server in self.mcp.items() if name != what},
            }
        less = self.model_copy(update=left)
        less._whole = self.whole
        return less

    def _skill_names(self, folder: Path) -> list[str]:
        from bonsai_eval.agents.setup import read_skill

        return [read_skill(located(path, folder)).name for path in self.skills]

    def given_secrets(self) -> Secrets:
        """The secrets in `env` and `secrets`, which are redacted from all that is stored or printed."""
        return Secrets(self.variables(), self.secrets)

    def variables(self) -> dict[str, str]:
        """Its own and its servers'. A name that is taken gets the server's before it."""
        found = self.env | secrets_set(self.secrets)
        for server, each in self.mcp.items():
            for name, value in each.env.items():
                found[f"{server.upper().replace('-', '_')}_{name}" if name in found else name] = value
        return found

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return independently(
            self._unknown_preset(),
            self._not_for_acp(),
            self._overridden_secrets(),
            self._missing_root(),
            self._absent_files(folder),
            self._prompt_as_code(),
            self._not_for_builtin(),
            self._unusable_setup(folder),
        )

    def _not_for_builtin(self) -> Iterator[Mistake]:
        for key in _NOT_FOR_BUILTIN if self.preset == BUILTIN else ():
            if getattr(self, key):
                yield Mistake((key,), "does not apply to the built-in agent", "remove it")

    def _unusable_setup(self, folder: Path) -> Iterator[Mistake]:
        for name, server in self.mcp.items():
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", name) or name in ("world", *SETUP_KEYS):
                fix = "use up to 32 letters, digits, `-` and `_`, and not `world` or a key of this table"
                yield Mistake(("mcp", name), "cannot be the name of a server", fix)
            for secret in re.findall(r"\{(\w+)}", " ".join(server.headers.values())):
                if secret not in self.secrets:
                    yield Mistake(("mcp", name, "headers"), f"uses `{{{secret}}}`", "add it to `secrets`")
        if (self.instructions is None and not self.skills) or not CHECKS_FILES.get():
            return
        from bonsai_eval.agents.setup import read_instructions, read_skill

        try:
            if self.instructions is not None:
                read_instructions(located(self.instructions, folder))
        except BonsaiError as error:
            yield Mistake(("instructions",), str(error))
        names: set[str] = set()
        for index, path in enumerate(self.skills):
            try:
                if (name := read_skill(located(path, folder)).name) in names:
                    yield Mistake(("skills", index), f"is a second skill named `{name}`", "keep one")
                names.add(name)
            except BonsaiError as error:
                yield Mistake(("skills", index), str(error))

    def _prompt_as_code(self) -> Iterator[Mistake]:
        for key in ("command", "continue_command"):
            for program, flag, line in zip(
                *((getattr(self, key) or [])[at:] for at in range(3)), strict=False
            ):
                if "{prompt}" in line and re.fullmatch(r"(.*/)?(ba|da|z)?sh -\w*c", f"{program} {flag}"):
                    fix = "write `{prompt:sh}`, which quotes it"
                    yield Mistake((key,), "would have the shell run the prompt as code", fix)

    def _not_for_acp(self) -> Iterator[Mistake]:
        if self.protocol and self.continue_command:
            yield Mistake(
                ("continue_command",),
                "is not used, since one ACP session holds the conversation",
                "remove it",
            )
        for key in ("command", "args") if self.protocol else ():
            if any(map(holds_prompt, getattr(self, key) or ())):
                yield Mistake((key,), "uses `{prompt}`, but ACP sends the prompt itself", "remove it")

    def _unknown_preset(self) -> Iterator[Mistake]:
        if self.preset is not None and self.preset not in (known := (*PRESETS, BUILTIN)):
            yield Mistake(("preset",), f"unknown preset `{self.preset}`", suggest(self.preset, known))

    def _overridden_secrets(self) -> Iterator[Mistake]:
        for name in self.secrets:
            if name in self.env:
                yield Mistake(("secrets",), f"`{name}` is in `env` too", "keep one")
            elif name in _MODEL_KEYS:
                cause = f"`{name}` would replace the key that the agent needs for the gateway"
                yield Mistake(("secrets",), cause, "remove it: the gateway calls the provider with your key")

    def _missing_root(self) -> Iterator[Mistake]:
        if self.root is not None:
            return
        fix = "set `root` to the folder that holds the agent"
        if self.setup:
            yield Mistake(("setup",), "has no folder to install into", fix)
        for key in ("command", "continue_command", "version_command", "args"):
            if any("{root}" in word for word in getattr(self, key) or ()):
                yield Mistake((key,), "uses `{root}`, which is not set", fix)
        for name, server in self.mcp.items():
            if any("{root}" in word for word in (*(server.command or ()), *server.env.values())):
                yield Mistake(("mcp", name), "uses `{root}`, which is not set", fix)

    def _absent_files(self, folder: Path) -> Iterator[Mistake]:
        if not CHECKS_FILES.get():
            return
        if self.root is not None and not os.path.isdir(located(self.root, folder)):
            yield Mistake(("root",), f"`{self.root}` is not a folder", "give its path from this file")
        for place, source in self.files.items():
            if not os.path.exists(located(source, folder)):
                yield Mistake(("files", place), f"`{source}` does not exist", "give its path from this file")


def holds_prompt(word: str) -> bool:
    return re.search(r"\{prompt(:(json|sh|base64))?\}", word) is not None


def why_not_an_argument(text: str) -> str | None:
    """Why no program could be started with this argument, which holds a prompt."""
    fix = "leave `{prompt}` out of the agent's command, and read it from stdin"
    if (size := len(text.encode(errors="replace"))) > MAX_ARGUMENT_BYTES:
        return (
            f"the prompt makes an argument of {size:,} bytes, and the limit is {MAX_ARGUMENT_BYTES:,}; {fix}"
        )
    return f"the prompt holds a NUL character, which no argument can; {fix}" if "\0" in text else None


def located(path: str, folder: Path) -> Path:
    return Path(os.path.realpath(folder / os.path.expanduser(path)))


def definition_mistakes(agents: Mapping[str, AgentSpec]) -> Iterator[Mistake]:
    """Check the rules that depend on a table's name. A table named after a preset needs no command."""
    for name, agent in agents.items():
        if name == BUILTIN:
            yield Mistake(("agents", name), "is the name of the built-in loop", "choose another")
        elif not (agent.command or agent.preset or name in PRESETS):
            yield Mistake(("agents", name), "has nothing to run", "give it a `command` or a `preset`")
