"""One trial's set-up: starting its MCP servers, checking that all of it reaches the model, and its use."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from bonsai_eval.agents.builtin.context import CHARS_PER_TOKEN
from bonsai_eval.agents.builtin.loop import Additions, BuiltinAgent
from bonsai_eval.agents.mcp import Http, Pipe, Server
from bonsai_eval.agents.outside.install import Installed
from bonsai_eval.agents.outside.preset import fill
from bonsai_eval.agents.rpc import Connection, as_object
from bonsai_eval.agents.setup import FRONT_MATTER, SKILL_FILE, Skill
from bonsai_eval.agents.tools.setup import McpTool, SkillTool
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message, ToolSpec
from bonsai_eval.core.secrets import secrets_set
from bonsai_eval.core.skills import skill_uses
from bonsai_eval.core.text import Json
from bonsai_eval.core.trial import AgentResult
from bonsai_eval.gateway.prompts import has_lines, words_of
from bonsai_eval.run.trials.model import TrialModel
from bonsai_eval.sandbox.base import Command
from bonsai_eval.sandbox.layout import Mount
from bonsai_eval.workspace.workspace import Workspace, as_fault

# What programs drop from instructions, or replace: comments, and the names of files to import.
_NOT_PASSED_ON = re.compile(r"<!--.*?(?:-->|\Z)|(?<!\S)@\S+", re.DOTALL)
_FIRST_WORDS = 6  # Programs cut long descriptions.
_TELLING_WORDS = 25  # Many descriptions begin alike.
_FEWEST_TELLING_WORDS = 6  # Shorter instructions may be in a prompt by chance.


class TrialSetup:
    def __init__(self, agent: Installed, workspace: Workspace, model: TrialModel) -> None:
        self._agent, self._workspace, self._model = agent, workspace, model
        self._setup = agent.program.setup
        self.servers: list[Server] = []
        self.aliases: dict[str, str] = {}  # The program's names for tools, and the built-in agent's.
        self.offered: dict[str, list[str]] = {}  # As in `AgentResult`.
        self._instructions_due = bool(self._setup.instructions)
        self._skill_chars: dict[str, int] = {}  # For each skill that has been offered.
        self._leaks: list[str] = []
        self._asked = False  # Whether the work has begun. A request for a title may come before it.
        self._mcp_chars: int | None = None

    @property
    def _skills_due(self) -> list[Skill]:
        return [skill for skill in self._setup.skills if skill.name not in self._skill_chars]

    @contextmanager
    def running(self, cancel: CancelToken) -> Iterator[None]:
        """Start the servers, in the sandbox that the agent will have. Raises Fault if one does not start."""
        spec = self._agent.program.spec
        secrets = {**secrets_set(spec.secrets), **self._model.stand_ins}
        sandbox = self._workspace.sandbox
        values = {"home": sandbox.home_inside, "worktree": sandbox.root}
        if root := self._agent.root:
            values["root"] = root
        if place := self._agent.program.preset.skills:
            skills = (*(self._agent.home / place).glob("*"), *self._workspace.root.glob(".*/skills/*"))
            self.offered.update((f"skill:{folder.name}", []) for folder in skills)
        with ExitStack() as stack:
            for name, each in spec.mcp.items():
                transport: Pipe | Http
                if each.url:
                    headers = {key: fill(value, secrets) for key, value in each.headers.items()}
                    transport = Http(fill(each.url, secrets), headers)
                else:
                    env = {key: fill(value, values) for key, value in (spec.env | each.env).items()} | secrets
                    argv = [fill(word, values) for word in each.command or ()]
                    command = Command(argv, None, env=env, split_stderr=True)
                    transport = Pipe(Connection(self._workspace.run, command))
                self.servers.append(stack.enter_context(closing(Server(name, transport))))
            for server in self.servers:
                server.start(cancel)
            yield

    @contextmanager
    def builtin(
        self,
        start: Callable[[Additions], BuiltinAgent],
        cancel: CancelToken,
        operations: Collection[str],
        *,
        read_only: bool,
    ) -> Iterator[BuiltinAgent]:
        """The built-in agent, with this set-up. `read_only` keeps servers from changing the worktree."""
        agent, workspace, setup = self._agent, self._workspace, self._setup
        locked = [Mount(workspace.root, workspace.sandbox.root)] if read_only else []
        workspace.show((*agent.mounts, *locked))
        with as_fault("fill the agent's HOME"):
            shutil.copytree(agent.home, workspace.sandbox.home, dirs_exist_ok=True)
        home, place = workspace.sandbox.home_inside, str(agent.program.preset.skills)
        self._model.places.update(home=home, **({"root": agent.root} if agent.root else {}))
        workspace.start(cancel)
        with self.running(cancel):
            added = Additions()
            if setup.instructions:
                added.prompt += f"\n\n# The project's instructions\n{setup.instructions.text.strip()}"
            if setup.skills:
                added.skills_folder = f"{home}/{place}"
                added.tools += (SkillTool(setup.skills, agent.home / place, added.skills_folder, operations),)
            for server in self.servers:
                server.offered = True
                added.tools += tuple(McpTool(server, name) for name in server.tools)
                if server.instructions:
                    added.prompt += f"\n\n# About the `mcp__{server.name}` tools\n{server.instructions}"
            self.read([Message("system", added.prompt)], [t.own_spec for t in added.tools if t.own_spec])
            yield start(added)

    def read(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> None:
        """Note a main request. Only what the program puts there counts, not what a tool happens to print."""
        for tool in tools:
            self.offered[tool.name] = list(as_object(as_object(tool.parameters).get("properties")))
        is_work = bool(tools) or not self._agent.program.preset.tools
        first, self._asked = is_work and not self._asked, self._asked or is_work
        setup, unmeasured = self._setup, self._mcp_chars is None
        if not (setup.given or setup.withheld) or not (
            unmeasured or self._instructions_due or self._skills_due
        ):
            return
        texts = [message.text for message in messages if message.role in ("system", "user")]
        words = words_of("\n".join([*texts, *(f"{t.name} {t.description} {t.parameters}" for t in tools)]))
        if setup.instructions and _holds(words, setup.instructions.text):
            self._instructions_due = False
        # The user's own words may list a skill's name too.
        own_text = "\n".join(text for text in texts if "skill" in text.lower())
        own_text = own_text.replace(setup.instructions.text.strip(), "") if setup.instructions else own_text
        for skill in setup.skills:
            described = _describes(words, skill.name, skill.description)
            if described or _lists(own_text, skill):
                self._skill_chars.setdefault(skill.name, len(skill.name) + described * len(skill.description))
        if unmeasured and is_work and all(server.offered for server in self.servers):
            self._mcp_chars = sum(_chars_shown(words, server) for server in self.servers)
        if first and (withheld := setup.withheld):
            text = withheld.instructions.text if withheld.instructions else ""
            if len(words_of(text).split()) >= _FEWEST_TELLING_WORDS and _holds(words, text):
                self._leaks.append("the instructions")
            for skill in withheld.skills:
                described = _describes(words, skill.name, skill.description, _TELLING_WORDS)
                if described or _lists(own_text, skill):
                    self._leaks.append(f"the skill `{skill.name}`")

    def noted(self, result: AgentResult) -> AgentResult:
        """The result with the set-up's figures. It ends in a fault if the model got another set-up."""
        had_its_turn = self._asked or result.ending.status == "completed"
        if had_its_turn and not result.ending.fault and (causes := list(self._faults())):
            ending = replace(result.ending, status="error", error="; ".join(causes), fault=True, spent=None)
            result = replace(result, ending=ending)
        figures = self._figures(Counter(skill_uses(result.events))) if self._setup.given else {}
        # A rule may name what was taken away. An agent that never began has not shown its tools.
        withheld = self._setup.withheld
        known = self._asked and not (withheld and (withheld.skills or withheld.servers))
        offered = self.offered if known else None
        return replace(result, setup=figures, tool_aliases=tuple(self.aliases.items()), offered=offered)

    def _faults(self) -> Iterator[str]:
        missing = [
            *(["the instructions never reached the model, or only in part"] * self._instructions_due),
            *(f"the skill `{skill.name}` was never offered to the model" for skill in self._skills_due),
            *(
                f"the agent never connected to the MCP server `{s.name}`"
                for s in self.servers
                if not s.offered
            ),
        ]
        if missing:
            yield from missing
            yield "check the agent's version, `args` and `files`, and its own settings in the fixture"
        if self._leaks:
            yield (
                f"{' and '.join(self._leaks)} reached the model in spite of --without; "
                "take the copy out of the agent's `files`, or out of the fixture with `setup`"
            )

    def _figures(self, uses: Mapping[str, int]) -> Json:
        setup, tokens = self._setup, None
        if self._mcp_chars is not None and not (self._instructions_due or self._skills_due):
            chars = {
                "instructions": len(setup.instructions.text) if setup.instructions else 0,
                "skills": sum(self._skill_chars.values()),
                "mcp": self._mcp_chars,
            }
            tokens = {part: -(-size // CHARS_PER_TOKEN) for part, size in chars.items()}
            tokens["total"] = sum(tokens.values())
        return {
            "skills": {skill.name: uses[skill.name] for skill in setup.skills},
            "mcp_tools": {name: server.calls[name] for server in self.servers for name in server.names},
            "prompt_tokens": tokens,
        }


def _holds(words: str, instructions: str) -> bool:
    text = _NOT_PASSED_ON.sub("\n", FRONT_MATTER.sub("", instructions))
    return has_lines(words, text) or not words_of(text).strip()


def _describes(words: str, name: str, description: str, length: int = _FIRST_WORDS) -> bool:
    """Whether the name is followed, after any markup, by the first words of the description."""
    opening = " ".join(words_of(description).split()[:length])[: 10 * length]
    return re.search(rf"{words_of(name).strip()}( \S+){{0,4}}? {opening}", words) is not None


def _lists(text: str, skill: Skill) -> bool:
    """Whether a list has the skill with no description, as when a program has no room for one."""
    return re.search(rf"(?m)^- {skill.name}(: .*/{SKILL_FILE}\))?$", text) is not None


def _chars_shown(words: str, server: Server) -> int:
    """How much of a server is in a request. Some programs only name a tool until it is searched for."""
    chars = len(server.instructions) if _describes(words, "", server.instructions) else 0
    for name, spec in server.tools.items():
        if _describes(words, name, spec.description):
            chars += spec.chars
        elif re.search(f"{words_of(server.name).strip()}[_ ]+{words_of(name).strip()}", words):
            chars += len(spec.name)
    return chars
